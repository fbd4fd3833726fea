import csv
import functools
import json
import math
import re
import runpy
import sqlite3
import time
from collections import Counter
from pathlib import Path

import pytest

from kernelcup.errors import UsageError
from kernelcup.runner.wrappers import Candidate
from kernelcup.tools.tune import table
from kernelcup.tools.tune.search import Effort, Grid, search
from kernelcup.tuning import Space, device_label, remembered
from tests.tools.support import cli, start, tunable, write


def test_a_killed_search_resumes_without_repeating_work_and_finds_the_best(tmp_path, double):
    file = tunable(tmp_path, "slow", "crash", "wrong", "gate", "raise", "best", logged=True)
    calls, command = tmp_path / "calls", ("tune", file, "-p", double, "--space", "exhaustive")
    with start(*command, "--device", "cpu") as first:
        while not (calls.exists() and "gate" in calls.read_text()):
            assert first.poll() is None
            time.sleep(0.05)
        first.kill()
    calls.unlink()
    (tmp_path / "open").touch()

    ran = cli(*command, "--device", "cpu", "--json", "--export", "a.csv", "--export", "a.TSV")
    assert ran.exit_code == 0, ran.output
    (case,) = json.loads(ran.stdout)["cases"]
    assert (case["setting"], case["resumed"]) == ({"way": "best"}, 3)
    assert case["default_s"] >= 0.2
    stages = [(m["stage"], m["setting"]["way"], m["status"]) for m in case["measurements"]]
    assert stages == [
        *[("screen", "slow", "passed"), ("screen", "crash", "error"), ("screen", "wrong", "wrong")],
        *[("screen", "gate", "passed"), ("screen", "raise", "error"), ("screen", "best", "passed")],
        *[("final", "best", "passed"), ("final", "slow", "passed")],
    ]
    assert "kernelcup/runner" not in case["measurements"][4]["message"]
    assert list(Counter(calls.read_text().split())) == ["gate", "raise", "best", "slow"]

    assert "}  # kept" in file.read_text()
    assert table.read_table(file.read_text(), "k.py").popitem()[1] == {"way 8": {"way": "best"}}
    with Path("a.csv").open() as commas, Path("a.TSV").open() as tabs:
        rows = list(csv.DictReader(commas))
        assert rows == list(csv.DictReader(tabs, delimiter="\t"))
    assert [row["setting"] for row in rows if row["winner"] == "1"] == ["way: best"]
    store = sqlite3.connect(tmp_path / "home" / "kernelcup.db")
    query = "SELECT space, spec, num_chiplets FROM tuning_searches"
    assert store.execute(query).fetchall() == [("exhaustive", "n: 8", 1)]

    # Writing the table does not make the file another one.
    calls.unlink()
    again = cli(*command, "--device", "cpu")
    assert "under way: crash: the runner died of an abort" in again.stdout
    assert "8 measurements came from the store" in again.stdout
    assert not calls.exists()


@pytest.mark.gpu
def test_a_search_goes_on_after_a_fault_on_the_gpu(tmp_path):
    kernel = """
        import torch

        from kernelcup.tuning import Space

        TUNED = {}
        space = Space("s", TUNED, row=[10**9, 0])

        def custom_kernel(data):
            data[torch.tensor([space.choose().row], device="cuda")].sum().item()
            return data.softmax(-1)
    """
    write(tmp_path, {"k.py": kernel})
    cli("new", "--problem", "soft")
    ran = cli("tune", "k.py", "-p", "soft", "--case", "rows: 2; columns: 64", "--json")
    (case,) = json.loads(ran.stdout)["cases"]
    assert (ran.exit_code, case["setting"]) == (0, {"row": 0})
    assert "CUDA" in case["measurements"][0]["message"]


def test_a_case_with_no_working_candidate_fails_and_leaves_the_file(tmp_path, double):
    before = (file := tunable(tmp_path, "wrong", "raise")).read_text()
    ran = cli("tune", file, "-p", double)
    assert ran.exit_code == 1
    assert "none works; under way: wrong: not doubled" in ran.stdout
    assert file.read_text() == before


def test_an_empty_space_is_refused_with_its_key_and_the_author_s_line_alone(tmp_path, double):
    ran = cli("tune", tunable(tmp_path), "-p", double, "--json")
    message = json.loads(ran.stdout)["message"]
    assert ran.exit_code == 1 and "'way' in the space 'way' must have from 1" in message
    assert re.findall(r'File "(.*)", line (\d+)', message) == [("k.py", "8")]


def test_a_call_that_remembers_its_choice_is_not_timed_as_another_candidate(monkeypatch):
    monkeypatch.setattr(Space, "_tuner", None)
    remembered = functools.cache(Space("s", {}, a=[1, 2]).choose)
    assert Candidate(remembered, "s 8", {"a": 2})(8).a == 2
    with pytest.raises(RuntimeError, match="did not ask `choose`"):
        Candidate(remembered, "s 8", {"a": 1})(8)


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("def custom_kernel(data): ...", (), "no line `TUNED = {}`"),
        ("\nTUNED = load()", (), "line 2: TUNED must be"),
        ("TUNED = {}\ndef f(:", (), "k.py, line 2"),
        ("TUNED = {}", ("--export", "a.xls"), "must end in .csv or .tsv"),
        ("TUNED = {}", ("-o", "missing/k.py"), "cannot write missing/k.py"),
    ],
)
def test_bad_usage_is_refused_before_any_work(double, source, flags, message):
    Path("k.py").write_text(source)
    ran = cli("tune", "k.py", "-p", double, *flags)
    assert (ran.exit_code, message in ran.stderr) == (2, True), ran.stderr


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "has no parameters"),
        ({"block": []}, "'block' in the space 's' must have from 1"),
        ({"block": range(10**30)}, "'block' in the space 's' must have from 1"),
        ({"block": "128"}, "must be a list"),
        ({"block": [(1, 2)]}, r"holds \(1, 2\)"),
        ({"a": range(1000), "b": range(1000)}, "1,000,000 settings.*a 1000, b 1000"),
        ({"a": [1], "where": lambda b: True}, "where names 'b'"),
    ],
)
def test_a_bad_space_names_its_key(values, message):
    with pytest.raises(ValueError, match=message):
        Space("s", {}, **values)


def test_a_space_that_allows_nothing_is_refused():
    with pytest.raises(UsageError, match="'s 8' is empty"):
        Grid.from_answer({"label": "s 8", "values": {"a": [1, 2]}, "legal": "00"})


def test_a_remembered_choice_still_asks_the_tuner(monkeypatch):
    space, asked = Space("s", {}, x=[1, 2]), []
    choose = remembered(lambda key: asked.append(key) or space.choose(key).x)
    assert (choose(7), choose(7), asked) == (1, 1, [7])
    monkeypatch.setattr(Space, "_tuner", lambda space, label, default: {"x": 2})
    assert choose(7) == 2


def test_without_the_tuner_a_space_takes_its_table_where_that_still_fits():
    entries = {"s 1": {"a": 2}, "s 2": {"a": 7}, "s 3": {"a": 3}, "s 4": {"b": 1}}
    tuned = {device_label(): entries, "other": {"s 5": {"a": 2}}}
    space = Space("s", tuned, a=[1, 2, 3], where=lambda a: a < 3)
    assert [space.choose(key).a for key in range(1, 6)] == [2, 1, 1, 1, 1]
    assert [space.choose(key, a=9).a for key in (1, 5)] == [2, 9]


def test_the_table_keeps_other_entries_and_the_way_the_file_was_saved(tmp_path):
    file = tmp_path / "k.py"
    file.write_bytes('\ufeffé = 1; TUNED: dict = {"old": {"k": {"a": None}}}\r\nx = 2\r\n'.encode())
    file.chmod(0o750)
    setting = {"a": 'say "é"\n', "b": True, "c": 0.5}
    table.save_table(file, file, [("new", "k", setting)])
    saved, names = file.read_bytes(), runpy.run_path(str(file))
    assert names["TUNED"] == {"old": {"k": {"a": None}}, "new": {"k": setting}}
    assert (names["é"], names["x"], file.stat().st_mode & 0o777) == (1, 2, 0o750)
    assert saved.startswith(b"\xef\xbb\xbf") and saved.count(b"\n") == saved.count(b"\r\n")


def searched(effort, cost, legal=lambda point: True):
    points = tuple((a, b, c) for a in range(8) for b in range(8) for c in range(8))
    grid = Grid("", "", ("a", "b", "c"), (0, 0, 0), tuple(filter(legal, points)))
    asked = []

    def measure(batch):
        asked.extend(batch)
        return [cost(*point) for point in batch]

    times = search(grid, effort, measure)
    assert len(asked) == len(set(asked)) and all(map(legal, asked))
    return min(times, key=times.get), len(asked)


def test_quick_finds_a_bowl_s_bottom_in_a_tenth_of_the_space():
    def bowl(a, b, c):
        return 1 + (a - 5) ** 2 + (b - 2) ** 2 + (c - 7) ** 2

    best, tried = searched(Effort.QUICK, bowl)
    assert best == (5, 2, 7) and tried < 52
    assert searched(Effort.EXHAUSTIVE, bowl) == ((5, 2, 7), 512)
    assert searched(Effort.QUICK, bowl, lambda point: point[0] == point[2])[0] == (6, 2, 6)


def test_full_leaves_a_valley_that_holds_quick():
    def two_valleys(a, b, c):
        return 22 - a - b - c if min(a, b) > 3 else 20 + a + b + c

    assert searched(Effort.QUICK, two_valleys)[0] == (0, 0, 0)
    assert searched(Effort.FULL, two_valleys)[0] == (7, 7, 7)


def test_quick_goes_on_until_something_works():
    assert searched(Effort.QUICK, lambda *point: 1 if point == (3, 4, 5) else math.inf)[0] == (
        3,
        4,
        5,
    )

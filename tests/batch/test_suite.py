import contextlib
import json
import shutil
import subprocess

import pytest

from kernelcup.batch.ledger import Ledger, Outcome
from kernelcup.batch.pairing import pair_up
from kernelcup.batch.summary import summarise
from kernelcup.errors import UsageError
from kernelcup.result import Status
from tests.judge.support import judge_in_this_process
from tests.server.support import until
from tests.tools.support import cli, start, write, write_double

RIGHT = "def custom_kernel(x): return x + x\n"
MODEL = """
    import time, torch
    class Model(torch.nn.Module):
        def forward(self, x): return time.sleep(0.05) or x.relu()
    def get_inputs(): return [torch.rand(8)]
    def get_init_inputs(): return []
"""
QUICK = ("--device", "cpu", "--budget", 0)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_double(tmp_path / "problems")


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_killed_suite_resumes_with_nothing_lost_or_repeated(tmp_path):
    names = [f"double/{number}.py" for number in range(8)]
    write(tmp_path / "entries", dict.fromkeys(names, RIGHT))
    arguments = ("suite", "problems", "entries", "--mode", "test", "--json", *QUICK)
    ledger = tmp_path / "suite.jsonl"
    with start(*arguments, stderr=subprocess.DEVNULL) as first:
        until(lambda: ledger.exists() and ledger.read_text().count("\n") >= 2)
        assert "another suite is writing" in cli(*arguments).stderr
        first.kill()
    before = ledger.read_text().rpartition("\n")[0] + "\n"
    ledger.write_text(before + '{"schema": 1, "entry": "doub')
    ran = cli(*arguments)
    assert json.loads(ran.stdout)["resumed"] == before.count("\n") < len(names)
    assert ran.exit_code == 0 and ledger.read_text().startswith(before)
    assert [line["entry"] for line in lines(ledger)] == names


def test_each_entry_gets_a_verdict_and_only_a_changed_one_another(tmp_path, monkeypatch):
    judge_in_this_process(monkeypatch)
    write(tmp_path / "problems", {"level1/19_ReLU.py": MODEL, "broken/task.yml": "tests: 3"})
    with (tmp_path / "problems/double/task.yml").open("a") as task:
        task.write("\nallow_reference: false")  # Which binds the entries, and not the reference.
    fast = "import torch\nModelNew = torch.nn.ReLU\n"
    files = {
        "level_1_problem_19_sample_0_kernel.py": fast,
        "double/crash.py": "import os; os.abort()",
        "double/wrong.py": "def custom_kernel(x): return x",
        "double/two_files.py": "from _parts import custom_kernel",
        "double/_parts.py": RIGHT,
        "broken.py": RIGHT,
    }
    write(tmp_path / "entries", files)
    (tmp_path / "entries/double/latin.py").write_bytes(b"# caf\xe9")
    ran = cli("suite", "problems", "entries", *QUICK)
    assert ran.exit_code == 2 and "broken.py  not judged" in ran.stderr
    assert ["right", "2", "40.0%"] in map(str.split, ran.stdout.splitlines())
    found = {
        line["entry"].removeprefix("double/"): line for line in lines(tmp_path / "suite.jsonl")
    }
    assert found.pop("level_1_problem_19_sample_0_kernel.py")["reference_s"] >= 0.05
    assert found.pop("two_files.py")["speedup"] > 0
    statuses = {name: line["status"] for name, line in found.items()}
    assert statuses == {"crash.py": "error", "latin.py": "error", "wrong.py": "wrong"}

    (tmp_path / "entries/broken.py").unlink()
    (tmp_path / "entries/double/_parts.py").write_text("custom_kernel = abs")
    ran = cli("suite", "problems", "entries", "--json", *QUICK)
    summary = json.loads(ran.stdout)
    assert (ran.exit_code, summary["resumed"], summary["right"]) == (1, 4, 0.2)


def test_what_is_compiled_ahead_reaches_only_that_entrys_run(tmp_path):
    source = """
        import os, pathlib  # As cpp_extension would.
        built = pathlib.Path(os.environ["XDG_CACHE_HOME"], "built")
        print(built.exists() and built.read_text())
        built.write_text({!r})
        def custom_kernel(x): return x + x
    """
    write(tmp_path / "entries", {f"double/{name}.py": source.format(name) for name in "ab"})
    assert cli("suite", "problems", "entries", "--mode", "test", "--jobs", 1, *QUICK).exit_code == 0
    results = [line["result"] for line in lines(tmp_path / "suite.jsonl")]
    if "mount namespace" not in results[0]["isolation"]:
        pytest.skip("needs a mount namespace")
    assert [result["log"].split()[-1] for result in results] == ["a", "b"]


def test_entries_find_their_problems(tmp_path):
    definition = json.dumps({"name": "rms_h128", "axes": {}, "reference": ""})
    problems = dict.fromkeys(("level1/1_Add.py", "level2/1_Add.py"), MODEL)
    write(tmp_path / "problems", problems | {"rms/definition.json": definition})
    wanted = {
        "level2/1_Add.py": "problems/level2/1_Add.py",
        "level1/1_Add/second_try.py": "problems/level1/1_Add.py",
        "run/level_2_problem_1_sample_7_kernel.py": "problems/level2/1_Add.py",
        "ann/DOUBLE.cu": "problems/double",
        "named.py": "problems/double",
        "mine/solution.json": "problems/rms",
        "1_Add.py": "2 problems are called 1_Add",
        "lost.py": "its name, its folder and its text name no problem",
    }
    texts = {
        "named.py": "\ufeff#!POPCORN leaderboard double\r\n",
        "mine/solution.json": '\ufeff{"definition": "rms_h128", "sources": []}',
        "mine/kernel.py": "",
    }
    write(tmp_path / "entries", dict.fromkeys(wanted, "") | texts)
    pairs = pair_up(tmp_path / "problems", tmp_path / "entries")
    assert {e: str(p.relative_to(tmp_path)) if p else why for e, p, why in pairs} == wanted
    shutil.rmtree(tmp_path / "problems/double")
    with pytest.raises(UsageError, match="holds no problem"):
        pair_up(tmp_path / "entries", tmp_path / "entries")


@pytest.mark.parametrize("text", ["notes", "notes\n", '{"schema": 1, "status": "passed"}\n'])
def test_a_file_that_is_no_suites_is_left_as_it_is(tmp_path, text):
    (path := tmp_path / "other").write_text(text)
    with pytest.raises(UsageError, match="line 1 is not a suite's"):
        Ledger(path)
    assert path.read_text() == text


def test_a_ledger_that_an_editor_saved_is_read(tmp_path):
    line = '{"schema": 1, "entry": "%s", "problem": "p", "digest": "d", "status": "passed"}'
    (path := tmp_path / "saved").write_bytes(f"\ufeff{line % 'a'}\r\n\r\n{line % 'b'}".encode())
    with contextlib.closing(Ledger(path)) as ledger:
        ledger.add(Outcome("c", "p", "d", Status.WRONG), None)
    with contextlib.closing(Ledger(path)) as ledger:
        assert all(ledger.find(entry, "d") for entry in "abc") and not ledger.find("a", "other")


def test_shares_are_of_all_entries_and_the_mean_of_the_right_ones():
    outcomes = [Outcome("", "", "", Status.PASSED, "", 1, reference) for reference in (8, 1, None)]
    summary = summarise([*outcomes, Outcome("", "", "", Status.WRONG)])
    assert summary.right == 0.75 and summary.geomean_speedup == pytest.approx(8**0.5)
    assert summary.fast_p == {"0.5": 0.5, "1": 0.25, "1.5": 0.25, "2": 0.25}

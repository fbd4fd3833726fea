"""The commands that only read the store, on made-up results."""

import dataclasses
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from kernelcup.board import transfer
from kernelcup.board.store import Store
from kernelcup.cli.board_tables import sparkline
from kernelcup.problem import load_problem
from tests.board.support import KERNELCUP, add, cli, environment, failure, made_up, run

AWKWARD = ["Zoë Ångström", "[bold red]x[/]", "\x1b[2Jwiped", "=1+1", "a\nb", "$x^$ :smile:"]


@pytest.fixture
def filled(store, problem):
    add(store, problem, "kernelcup:slow", made_up(problem, [8e-3, 8e-3]))
    add(store, problem, "ann", made_up(problem, [1e-3, 4e-3]), source="# ann's\n")
    add(store, problem, "bob", made_up(problem, [3e-3, 3e-3], warnings=("it throttled",)))
    add(store, problem, "eve", failure(problem))


def line_with(text, word):
    return next(line for line in text.splitlines() if word in line).split()


@pytest.mark.usefixtures("filled")
def test_board_takes_a_name_in_any_case_or_a_folder(problem):
    for wanted in ([], ["double"], ["DOUBLE"], [problem.folder]):
        rows = json.loads(cli("board", *wanted, "--json").stdout)
        expected = [(1, "ann", 2), (2, "bob", 3), (3, "kernelcup:slow", 1)]
        assert [(row["rank"], row["user"], row["id"]) for row in rows] == expected


@pytest.mark.usefixtures("filled")
def test_the_table_has_scores_speedups_warnings_and_cases():
    text = cli("board", "--cases").stdout
    assert " ".join(line_with(text, "ann")[:8]) == "1 ann entry.py 2 2.00 ms ±0.1% 4.00×"
    assert "!" in line_with(text, "bob")
    cases = [line.split() for line in text.splitlines() if "* " in line][:2]
    assert cases[0] == ["8", "*", "1.00", "ms", "3.00", "ms", "8.00", "ms"]
    assert cases[1] == ["16", "4.00", "ms", "*", "3.00", "ms", "8.00", "ms"]
    assert "eve" not in text
    assert "wrong" in line_with(cli("board", "--all").stdout, "eve")
    assert "1 of 3 rows" in cli("board", "--limit", 1).stdout


def test_a_board_without_its_baseline_says_why_it_has_no_speedups(store, problem):
    add(store, problem, "ann", 1e-3)
    assert "no speed-ups until the shipped baseline, kernelcup:slow," in cli("board").stdout
    add(store, problem, "kernelcup:slow", 2e-3)
    assert "speed-ups are over kernelcup:slow" in cli("board").stdout


@pytest.mark.usefixtures("filled")
def test_a_changed_problem_starts_a_new_board_and_says_where_the_old_one_is(problem):
    with (problem.folder / "reference.py").open("a") as file:
        file.write("TOLERANCE = 0\n")
    assert json.loads(cli("board", "double", "--json").stdout) == []
    assert problem.version in cli("board").stdout
    assert "ann" in cli("board", "--problem-version", problem.version[:6]).stdout


@pytest.mark.usefixtures("filled")
def test_a_board_outlives_its_problems_folder(problem):
    problem.folder.rename(problem.folder.with_name("moved"))
    assert "ann" in cli("board", "double").stdout


def test_a_problem_that_a_competition_renamed_is_found_by_that_name(store, problem):
    add(store, dataclasses.replace(problem, name="Twice"), "ann", 1e-3)
    assert [row["problem"] for row in json.loads(cli("board", "twice", "--json").stdout)] == [
        "Twice"
    ]


@pytest.mark.usefixtures("filled")
def test_show():
    assert "rank 1 of 3" in cli("show", 2).stdout
    assert cli("show", 2, "--source").stdout == "# ann's\n"
    assert cli("show", 2, "--log").stdout == "public words\nsecret words\n"
    document = json.loads(cli("show", 4, "--json").stdout)
    assert (document["id"], document["status"], document["rank"]) == (4, "wrong", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", 99], "no submission 99"),
        (["show", 10**25], "no submission"),
        (["compare", 1, 99], "no submission 99"),
        (["compare", 1, "absent.py"], "cannot read absent.py"),
        (["rejudge", "--id", 99], "no submission 99"),
        (["board", "nonesuch"], "unknown problem"),
        (["history", "--plot", "plot.gif"], ".png or .svg"),
        (["compare", 1, "absent.py", "--plot", "/nonesuch/plot.png"], "cannot write"),
        (["export", "-o", "/nonesuch/out.csv"], "cannot write"),
        (["board", "--server", "nonsense"], "must start with http"),
    ],
)
@pytest.mark.usefixtures("filled")
def test_bad_usage_is_named(arguments, message):
    outcome = cli(*arguments)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


@pytest.mark.parametrize("arguments", [["show", 2], ["compare", 2, 1]])
def test_an_unknown_id_says_where_it_was_looked_for(home, arguments):
    complaint = cli(*arguments).stderr
    assert f"no submission 2 in {home}" in complaint and "--records" in complaint
    assert cli(*arguments, "--records").exit_code == 0


def test_make_and_kernelcup_each_point_to_the_others_store(tmp_path, problem, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    add(Store(tmp_path / "leaderboard"), problem, "ann", 1e-3)
    assert "apart" not in cli("board").output  # A store of the user's own choice.
    monkeypatch.delenv("KERNELCUP_HOME")
    for command in ("board", "history", "show 1", "rejudge"):
        assert f"KERNELCUP_HOME={tmp_path}/leaderboard" in cli(*command.split()).output
    monkeypatch.setenv("KERNELCUP_HOME", str(tmp_path / "leaderboard"))
    assert f"KERNELCUP_HOME={tmp_path}/kernelcup" in cli("board").output


def test_a_user_is_found_in_any_letter_case_unless_that_is_ambiguous(store, problem):
    for user in ("Ann", "bob", "Bob"):
        add(store, problem, user, 1e-3)
    for typed, found in {"ann": ["Ann"], "Bob": ["Bob"], "BOB": []}.items():
        listed = json.loads(cli("history", "--user", typed, "--json").stdout)
        exported = json.loads(cli("export", "--user", typed).stdout)["submissions"]
        assert [row["user"] for row in listed] == [each["user"] for each in exported] == found


def test_an_entry_far_slower_than_the_baseline_keeps_its_digits(store, problem):
    add(store, problem, "kernelcup:slow", 1e-3)
    add(store, problem, "ann", 0.25)
    assert "0.0040×" in line_with(cli("board").stdout, "ann")


def test_history_is_in_order_of_submission_with_a_sparkline(store, problem):
    for seconds in (8e-3, 2e-3, 4e-3, 1e-3):
        add(store, problem, "ann", seconds)
    add(store, problem, "bob", 5e-3)
    assert "█▃▆▁ " in cli("history", "--user", "ann").stdout
    assert [row["id"] for row in json.loads(cli("history", "--limit", 3, "--json").stdout)] == [
        3,
        4,
        5,
    ]
    assert sparkline([1.0, 1.0]) == "▁▁"


def test_names_stay_text_in_every_table_and_plot(store, problem, tmp_path):
    for index, name in enumerate(AWKWARD):
        add(store, problem, name, 1 + index, file=name.replace("/", "") + ".py")
    shown = ["Zoë Ångström", "[bold red]x[/]", r"\x1b[2Jwiped", "=1+1", r"a\nb", "$x^$ :smile:"]
    plot = tmp_path / "history.svg"
    outputs = [
        cli("board", "--cases").stdout,
        cli("history", "--plot", plot).stdout,
        "".join(cli("show", index + 1).stdout for index in range(6)),
        "".join(cli("compare", 1, index + 1).stdout for index in range(6)),
        "".join(ElementTree.parse(plot).getroot().itertext()),
    ]
    for text in outputs:
        assert "\x1b" not in text
        assert [name for name in shown if name not in text] == []
    assert cli("compare", 1, 6, "--plot", tmp_path / "ratio.PNG").exit_code == 0
    assert (tmp_path / "ratio.PNG").read_bytes().startswith(b"\x89PNG")


def test_an_empty_store_shows_the_shipped_records_labelled(tmp_path, monkeypatch, store, problem):
    recorded = Store(None)
    add(recorded, load_problem("eigh"), "kernelcup", 1e-3)
    with (tmp_path / "eigh.json").open("w") as out:
        transfer.write_json(recorded, [1], out, sources=False)
    monkeypatch.setattr(transfer, "RECORDS", tmp_path)
    text = cli("board").stdout
    assert "Shipped records" in text
    assert "eigh on NVIDIA H100" in text
    assert json.loads(cli("board", "--json").stdout) == []
    assert json.loads(cli("board", "--json", "--records").stdout)[0]["user"] == "kernelcup"
    add(store, problem, "ann", 1e-3)
    assert "Shipped records" not in cli("board").stdout


@pytest.mark.usefixtures("filled")
def test_reading_the_board_imports_no_torch(home):
    outcome = run(
        [sys.executable, "-X", "importtime", *KERNELCUP[1:], "board"], env=environment(home)
    )
    assert "ann" in outcome.stdout
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert "sqlite3" in imported
    assert not imported & {"torch", "numpy", "matplotlib", "httpx", "fastapi"}


@pytest.mark.usefixtures("filled")
def test_watch_shows_a_new_entry_and_ends_on_ctrl_c(home, store, problem):
    command = [*KERNELCUP, "board", "--watch"]
    with subprocess.Popen(
        command, env=environment(home), stdout=subprocess.PIPE, text=True
    ) as watch:
        try:
            assert any("ann" in line for line in watch.stdout)
            add(store, problem, "newcomer", 1e-4)
            assert any("newcomer" in line for line in watch.stdout)
        finally:
            os.kill(watch.pid, 2)
    assert watch.returncode == 0

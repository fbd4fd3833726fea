"""What earlier releases wrote must keep opening whole, and printing what it printed.

released/ holds a store of made-up results as each release wrote it, with that release's output for
it, and a real run's result. Never edit those files; add a new set.
"""

import contextlib
import csv
import io
import json
import sqlite3
from pathlib import Path

import pytest

from kernelcup.board.database import FILE_NAME
from kernelcup.board.store import new_run
from kernelcup.entries import selection
from kernelcup.result import Result
from kernelcup.server import profiles
from kernelcup.server.accounts import Accounts
from kernelcup.server.queue import Queue
from kernelcup.server.schema import open_store
from kernelcup.tools.tune.journal import Journal, Search
from tests.board.support import cli, made_up

FOLDER = Path(__file__).parent / "released"
COMMANDS = {
    "board": "board --all --json",
    "compare": "compare 1 2 --json",
    "show": "show 2 --json",
    "export": "export --secrets",
}
pytestmark = pytest.mark.parametrize("release", ["0.1"])


def assert_holds(new, old):
    """Keys may have been added."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == pytest.approx(old)


def assert_same_output(release):
    for name, command in COMMANDS.items():
        old = json.loads((FOLDER / f"{release}-{name}.json").read_bytes())
        assert_holds(json.loads(cli(*command.split()).stdout), old)
    sheets = (cli("export", "-f", "csv").stdout, (FOLDER / f"{release}-export.csv").read_text())
    assert_holds(*(list(csv.DictReader(io.StringIO(text))) for text in sheets))


def restore(home, *dumps):
    home.mkdir()
    with contextlib.closing(sqlite3.connect(home / FILE_NAME)) as db:
        for name in dumps:
            db.executescript((FOLDER / name).read_text())


def test_its_store_opens_with_its_tokens_queue_and_tuning(home, release):
    restore(home, f"{release}-store.sql")
    assert_same_output(release)
    store = open_store(home)
    assert Accounts(store.database).authenticate("kc_example").name == "Zoë"
    assert Queue(store).claim("H100").entry_id == 5
    cli("admin", "set-team", "Zoë", "red")
    assert Accounts(store.database).authenticate("kc_example").entrant == "red"
    search = Search("double", "v", "s", "H100", "sm_90", 132, 1, "{}", "tiles", "n: 8")
    assert Journal(store.database, search, fresh=False).find("final", {"block": 128}).time_s == 1e-3


def test_rejudge_brings_its_entries_to_the_judges_timer(home, release, problem):
    restore(home, f"{release}-store.sql")
    with contextlib.closing(sqlite3.connect(home / FILE_NAME)) as db, db:  # An unchanged problem.
        db.execute("UPDATE boards SET version = ?", (problem.version,))
    before = cli("board", problem.folder, "--all", "--json").stdout
    assert "could forge" in cli("board").stdout
    assert selection.outdated(open_store(home), problem) == [1, 2, 4]

    # Its time is made up, and its source is wrong.
    cli("rejudge", problem.folder, "--id", 1, "--device", "cpu")
    store = open_store(home)
    assert [run.result.timer for run in store.entry(1).runs] == ["runner", "judge"]
    store.add_run(2, new_run(problem, made_up(problem, 5e-3)))
    assert selection.outdated(store, problem) == [4]
    rows = json.loads(cli("board", problem.folder, "--all", "--json").stdout)
    found = [(row["id"], row["rank"], row["timer"]) for row in rows]
    assert found == [(1, None, "judge"), (2, 1, "judge")]
    assert "--timer runner shows them" in cli("board", problem.folder).stdout
    assert cli("board", problem.folder, "--all", "--json", "--timer", "runner").stdout == before
    with store.database.read() as db:
        assert db.execute("PRAGMA foreign_key_check").fetchall() == []


def test_its_store_opens_with_its_profiles(home, release):
    restore(home, f"{release}-store.sql", f"{release}-store-server-2.sql")
    assert profiles.load(open_store(home), 2)[0]["kernels"][0]["name"] == "add"


def test_its_result_opens_whole(release):
    old = json.loads((FOLDER / f"{release}-eval.json").read_bytes())
    for document in (*old.pop("vs"), old):
        assert_holds(Result.from_json(document).to_json(), document)


def test_its_export_imports(release):
    assert cli("import", FOLDER / f"{release}-export.json").exit_code == 0
    assert_same_output(release)

import contextlib
import random
import sqlite3
import subprocess
import sys
import time

import pytest

from kernelcup.board import ranking
from kernelcup.board.database import FILE_NAME, StoreError, default_home
from kernelcup.board.store import Store
from tests.board.support import add, cli, environment

WRITER = """
import itertools, sys
from kernelcup.board.database import default_home
from kernelcup.board.store import Store
from kernelcup.problem import load_problem
from tests.board.support import add

problem, user, count = load_problem(sys.argv[1]), sys.argv[2], int(sys.argv[3])
print("ready", flush=True)
sys.stdin.readline()
store = Store(default_home())
for number in range(count):
    print(add(store, problem, user, 1 + number, source=f"# {user} {number}"), flush=True)
"""


def writer(home, problem, user, count):
    command = [sys.executable, "-c", WRITER, problem.folder, user, str(count)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment(home), text=True, **pipes)


def assert_whole(home, promised):
    store = Store(home)
    with store.database.read() as db:
        assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    entries = list(store.entries(store.entry_ids()))
    assert set(promised) <= {entry.id for entry in entries}
    assert all(len(entry.runs) == 1 and entry.user in store.source(entry) for entry in entries)
    (board,) = ranking.boards(store)
    assert ranking.standings(store, board, every=True).total == len(entries)
    assert ranking.standings(store, board).total == len({entry.user for entry in entries})


def test_eight_processes_that_create_and_fill_a_store_at_once_lose_nothing(home, problem):
    writers = [writer(home, problem, f"user{index}", 15) for index in range(8)]
    for each in writers:
        each.stdout.readline()
    for each in writers:
        each.stdin.close()
    ids = [int(line) for each in writers for line in each.stdout]
    assert [each.wait() for each in writers] == [0] * 8
    assert sorted(ids) == list(range(1, 121))
    assert_whole(home, ids)


def test_killing_a_writer_at_random_moments_loses_nothing_that_it_reported(home, problem):
    rng, ids = random.Random(1), []
    for round_ in range(12):
        with writer(home, problem, f"user{round_}", 10**6) as victim:
            victim.stdout.readline()
            victim.stdin.close()
            if round_ > 3:  # The first few die while they create the store.
                ids.append(int(victim.stdout.readline()))
            time.sleep(rng.uniform(0, 0.02))
            victim.kill()
            ids += [int(line) for line in victim.stdout if line.endswith("\n")]
    assert_whole(home, ids)


def test_the_store_is_in_wal_mode(store):
    with store.database.read() as db:
        assert db.execute("PRAGMA journal_mode").fetchone()[0] == "wal"


def test_a_full_disk_is_named_and_loses_nothing(store, problem):
    first = add(store, problem, "ann", 1e-3)
    with store.database.write() as db:
        db.execute("PRAGMA max_page_count = 1")  # SQLite then fails as it does on a full disk.
    with pytest.raises(StoreError, match="disk is full"):
        add(store, problem, "bob", 1e-3, source="#" * 500_000)
    assert store.entry_ids() == [first]


def test_a_part_migrates_in_steps_and_a_failed_migration_changes_nothing(store):
    steps = ["CREATE TABLE notes (a); INSERT INTO notes VALUES ('x;y')"]
    store.database.migrate("notes", steps)
    with pytest.raises(sqlite3.OperationalError):
        store.database.migrate("notes", [*steps, "DELETE FROM notes; NONSENSE"])
    for _ in range(2):
        store.database.migrate("notes", [*steps, "ALTER TABLE notes ADD b DEFAULT 1"])
    with store.database.read() as db:
        assert [tuple(row) for row in db.execute("SELECT * FROM notes")] == [("x;y", 1)]


def test_a_store_from_a_newer_version_is_refused(store):
    with store.database.write() as db:
        db.execute("UPDATE schema_versions SET version = 99")
    outcome = cli("board")
    assert outcome.exit_code == 2
    assert "newer kernelcup" in outcome.stderr


@pytest.mark.parametrize("keep", [0, 4096])
def test_a_damaged_store_is_named_and_left_as_it_is(tmp_path, home, problem, keep):
    original = Store(tmp_path / "original")
    add(original, problem, "ann", 1e-3)
    home.mkdir()
    original.database.backup(home / FILE_NAME)
    with contextlib.closing(sqlite3.connect(home / FILE_NAME)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    content = (home / FILE_NAME).read_bytes()
    damaged = content[:keep] + b"\xff" * (len(content) - keep)
    (home / FILE_NAME).write_bytes(damaged)
    outcome = cli("board")
    assert outcome.exit_code == 2
    assert "is damaged" in outcome.stderr
    assert (home / FILE_NAME).read_bytes() == damaged


def test_another_programs_database_is_not_adopted(home):
    home.mkdir()
    with contextlib.closing(sqlite3.connect(home / FILE_NAME)) as db:
        db.execute("CREATE TABLE theirs (a)")
    with pytest.raises(StoreError, match="another program"):
        Store(home)


def test_a_home_that_is_a_file_is_named(home):
    home.write_text("")
    with pytest.raises(StoreError, match="cannot keep a store"):
        Store(home)


def test_an_old_sqlite_is_named(home, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    assert "needs SQLite 3.35" in cli("board").stderr


def test_reading_creates_nothing(home):
    assert cli("board", "--json").stdout.strip() == "[]"
    assert not home.exists()


def test_the_default_home_is_the_users_data_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNELCUP_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert default_home() == tmp_path / "kernelcup"


def test_deleting_keeps_a_source_that_another_entry_shares(store, problem):
    first, second = (add(store, problem, user, 1e-3, source="# same") for user in "ab")
    digest = store.entry(first).source_sha256
    store.delete(first)
    assert store.source(store.entry(second)) == "# same"
    store.delete(second)
    assert store.blob(digest) is None

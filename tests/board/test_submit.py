"""Submissions that go through the real judge."""

import json
import shutil

import pytest

from kernelcup import shipped
from kernelcup.entries import selection
from kernelcup.result import Device, Mode
from kernelcup.server import devices
from tests.board.support import WRONG, add, cli, made_up, sleeper

QUICK = ("--device", "cpu", "--budget", "0")


def write(folder, name, source):
    (folder / name).write_bytes(source if isinstance(source, bytes) else source.encode())
    return folder / name


def test_entries_of_known_speed_are_ranked_in_order(tmp_path, problem, store):
    from_windows = b"\xef\xbb\xbf" + sleeper(0.01).replace("\n", "\r\n").encode()
    sources = [sleeper(0.1), from_windows, WRONG]
    files = [write(tmp_path, f"v{index}.py", source) for index, source in enumerate(sources)]
    outcome = cli("submit", *files, "-p", problem.folder, "--user", "Zoë A", "--json", *QUICK)
    assert outcome.exit_code == 1
    found = [(each["id"], each["status"]) for each in json.loads(outcome.stdout)]
    assert found == [(1, "passed"), (2, "passed"), (3, "wrong")]
    assert store.source(store.entry(2)) == sleeper(0.01)
    rows = json.loads(cli("board", problem.folder, "--all", "--json").stdout)
    assert [(row["rank"], row["id"]) for row in rows] == [(1, 2), (2, 1), (None, 3)]

    marked = write(tmp_path, "v3.py", "#!POPCORN leaderboard double\n" + sleeper(0.3))
    outcome = cli("submit", marked, "--user", "Zoë A", *QUICK)
    assert outcome.exit_code == 0
    assert "Stored as 4 for Zoë A: not your best" in outcome.stdout
    assert "Against your best before it (id 2, " in outcome.stdout

    outcome = cli("compare", 2, files[0], "--fail-if-slower", 50, "--json", *QUICK)
    assert (outcome.exit_code, json.loads(outcome.stdout)["score"]["verdict"]) == (1, "slower")
    assert store.entry_ids() == [1, 2, 3, 4]


def test_rejudge_runs_the_library_snapshot_and_keeps_the_old_result(tmp_path, problem, store):
    source = (
        "import kernelcup.kernels as k\nprint(vars(k).get('MARK'))\nimport kernelcup.kernels.moe\n"
        + sleeper(0)
    )
    assert (
        cli("submit", write(tmp_path, "a.py", source), "-p", problem.folder, *QUICK).exit_code == 0
    )
    snapshot = store.submission(store.entry(1)).library
    assert snapshot["__init__.py"] == (shipped.LIBRARY / "__init__.py").read_bytes()
    assert {"include", "moe"} <= {name.partition("/")[0] for name in snapshot}
    assert not any(name.startswith("eigensolver/") for name in snapshot)
    assert "nothing to rejudge" in cli("rejudge").stdout

    # As if the library had been another when the entry was submitted.
    with store.database.write() as db:
        stored = {"__init__.py": store.add_blob(b"MARK = 'from the snapshot'")}
        stored["moe.py"] = store.add_blob(b"print('when it was a module')")
        db.execute("UPDATE submissions SET library = ?", (json.dumps(stored),))
    task = problem.folder / "task.yml"
    task.write_text(task.read_text().replace("n: 16", "n: 32"))
    (again,) = json.loads(cli("rejudge", "--json", *QUICK).stdout)
    assert (again["id"], again["rank"]) == (1, 1)
    assert "from the snapshot" in again["log"] and "when it was a module" in again["log"]
    versions = [run["result"]["problem_version"] for run in again["runs"]]
    assert versions == [problem.version, again["problem_version"]]
    assert versions[0] != versions[1]
    assert len(json.loads(cli("board", "--problem-version", problem.version, "--json").stdout)) == 1


def test_rejudging_ranks_no_upload_that_was_only_tested(problem, store):
    add(store, problem, "ann", made_up(problem, 1e-3, mode=Mode.BENCHMARK))
    store.disqualify(add(store, problem, "bob", 1e-3), "it cheated")
    assert "nothing to rejudge" in cli("rejudge", "--all").stdout
    refusal = cli("rejudge", "--id", 1)
    assert (refusal.exit_code, len(store.entry(1).runs)) == (2, 1)
    assert "submission 1 has had no leaderboard run" in refusal.stderr
    ranked = add(store, problem, "ann", 1e-3)
    assert selection.outdated(store, problem, every=True) == [ranked]
    assert selection.outdated(store, problem) == []


def test_with_no_file_the_shipped_entries_are_submitted(tmp_path, problem, monkeypatch):
    shutil.copytree(problem.folder, tmp_path / "problems" / "double")
    entries = tmp_path / "entries" / "double"
    entries.mkdir(parents=True)
    write(entries, "slow.py", sleeper(0.1))
    write(entries, "kernelcup_entry.py", sleeper(0))
    write(entries, "hopper.py", "#!KERNELCUP needs sm_90\n" + WRONG)
    monkeypatch.setattr(shipped, "PROBLEMS", tmp_path / "problems")
    monkeypatch.setattr(shipped, "ENTRIES", tmp_path / "entries")
    outcome = cli("submit", *QUICK)
    assert outcome.exit_code == 0
    assert "skipped hopper.py for double: it needs sm_90, and this is a CPU" in outcome.stderr
    rows = json.loads(cli("board", "--json").stdout)
    assert [row["user"] for row in rows] == ["kernelcup", "kernelcup:slow"]
    assert rows[0]["speedup"] > rows[1]["speedup"] == 1


@pytest.mark.parametrize(
    ("content", "user", "message"),
    [
        (b"#" * 1_000_001, "ann", "over the limit of 1 MB"),
        (b"\xff\xfe", "ann", "not UTF-8"),
        (b"", "KernelCup:slow", "reserved"),
        (b"", "ｋernel\u200bcup", "reserved"),
        (b"", " ", "1 to 64 characters"),
    ],
    ids=["large", "encoding", "reserved", "disguised", "blank"],
)
def test_bad_input_is_named_and_nothing_is_stored(tmp_path, problem, store, content, user, message):
    outcome = cli("submit", write(tmp_path, "a.py", content), "-p", problem.folder, "--user", user)
    assert outcome.exit_code == 2
    assert message in outcome.stderr
    assert store.entry_ids() == []


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA A100-SXM4-80GB", "A100"),
        ("NVIDIA GeForce RTX 4070 Ti", "RTX4070Ti"),
        ("NVIDIA RTX A6000", "RTXA6000"),
        ("Tesla T4", "T4"),
        ("AMD Instinct MI300X", "MI300X"),
    ],
)
def test_short_names_of_gpus(name, short):
    assert devices.short_name(Device(name, "", 1)) == short

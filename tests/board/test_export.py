import csv
import dataclasses
import io
import json

import pytest
from markdown_it import MarkdownIt

from kernelcup.board import transfer
from kernelcup.board.store import Store, new_run
from tests.board.support import SECRET_SEED, add, cli, failure, made_up


@pytest.fixture
def exported(store, problem, tmp_path):
    """An export of a store at home, which then becomes an empty one elsewhere."""
    first = add(store, problem, "Zoë", 2e-3, source="# é\n")
    store.add_library(first, {"jit.py": b"# one", "tables/h100.bin": b"\xff\x00"})
    store.add_run(first, new_run(problem, made_up(problem, 3e-3)))
    store.disqualify(add(store, problem, "bob", 1e-3), "forged")
    add(store, problem, "eve", failure(problem))
    path = tmp_path / "out.json"
    assert cli("export", "--secrets", "-o", path).exit_code == 0
    return path


@pytest.fixture
def other(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELCUP_HOME", str(tmp_path / "other"))
    return Store(tmp_path / "other")


def imported(path):
    counts = json.loads(cli("import", path, "--json").stdout)
    return [counts[key] for key in ("submissions", "runs", "disqualifications")]


def export_again(store, path):
    with path.open("w") as out:
        transfer.write_json(store, store.entry_ids(), out)
    return path


def ranked_users():
    return [row["user"] for row in json.loads(cli("board", "--json").stdout)]


def test_an_import_is_whole_and_a_second_adds_nothing(store, problem, exported, other):
    add(other, problem, "resident", 9e-3)
    assert imported(exported) == [3, 4, 0]
    assert imported(exported) == [0, 0, 0]
    for entry in store.entries(store.entry_ids(), secrets=True):
        copy = other.entry(entry.id + 1, secrets=True)
        assert dataclasses.replace(copy, id=entry.id) == entry
        assert other.submission(copy) == store.submission(entry)
    rows = json.loads(cli("board", "--json").stdout)
    assert [(row["user"], round(row["score_s"], 4)) for row in rows] == [
        ("Zoë", 3e-3),
        ("resident", 9e-3),
    ]


@pytest.mark.parametrize("written", ["2099-01-01T05:30:00+05:30", "2099-01-01T00:00:00Z"])
def test_a_rerun_counts_whatever_the_imported_clock_said(store, problem, exported, other, written):
    store.add_run(1, new_run(problem, made_up(problem, 1e-3, started=written)))
    imported(export_again(store, exported))
    assert other.entry(1).runs[-1].result.started.startswith("2099-01-01T00:00")
    other.add_run(1, new_run(problem, failure(problem)))
    assert ranked_users() == []
    # Nor does a run that was made elsewhere, in ignorance of that one, take its place.
    store.add_run(1, new_run(problem, made_up(problem, 1e-3, started=written)))
    assert imported(export_again(store, exported)) == [0, 1, 0]
    assert ranked_users() == []
    assert json.loads(cli("show", 1, "--json").stdout)["status"] == "wrong"


def test_a_later_run_from_a_slow_clock_counts(store, problem, exported, other):
    imported(exported)
    late = dataclasses.replace(failure(problem), started="2001-01-01T00:00:00Z")
    store.add_run(1, new_run(problem, late))
    imported(export_again(store, exported))
    assert ranked_users() == []


def test_importing_again_brings_what_changed_and_reinstates_nobody(
    store, exported, other, tmp_path
):
    imported(exported)
    store.disqualify(1, "found out")
    store.add_library(1, {"more.py": b"# reached since"})
    assert imported(export_again(store, tmp_path / "later.json")) == [0, 0, 1]
    assert imported(exported) == [0, 0, 0]
    assert (other.entry(1).disqualified, ranked_users()) == ("found out", [])
    assert other.submission(other.entry(1)) == store.submission(store.entry(1))


def test_an_import_that_is_endless_or_too_large_is_refused(tmp_path):
    with (huge := tmp_path / "huge.json").open("w") as file:
        file.write("{")
        file.truncate(transfer.MAX_IMPORT_BYTES + 1)
    for path, message in [("/dev/zero", "is not JSON"), (huge, "over the limit of 1 GB")]:
        outcome = cli("import", path)
        assert (outcome.exit_code, message in outcome.stderr) == (2, True)


def test_an_export_saved_by_a_windows_editor_imports(exported, other):
    exported.write_bytes(b"\xef\xbb\xbf" + exported.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("import", exported).exit_code == 0
    assert len(other.entry_ids()) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"schema": 1, "submissions"', '{"schema": 2, "submissions"', "upgrade kernelcup"),
        ('"submissions"', '"other"', "not a kernelcup export"),
        ("\n}}", "", "is not JSON"),
        ("# one", "# two", "does not match its hash"),
        ('"jit.py"', '"../jit.py"', "outside its folder"),
        ('"user": "eve"', '"user": 3', "submissions[2].user"),
        ('"user": "eve"', '"user": ""', "1 to 64 characters"),
        ('"status": "wrong"', '"status": "fine"', "not a valid Status"),
        ('"submitted": "', '"submitted": "x', "no valid time"),
        ('"started": "', '"started": "x', "no valid time"),
        ('{"n": 8}', '{"n": NaN}', "not a finite number"),
        ('{"n": 8}', '{"n": 1e999}', "not a finite number"),
        pytest.param('{"n": 8}', "[" * 5000, "recursion", id="nested"),
        ('"score_s": 0.00', '"score_s": 0.000', "does not follow"),
    ],
)
def test_a_bad_import_is_named_and_adds_nothing(exported, other, old, new, message):
    assert old in exported.read_text()
    exported.write_text(exported.read_text().replace(old, new))
    outcome = cli("import", exported)
    assert outcome.exit_code == 2
    assert message in outcome.stderr
    assert other.entry_ids() == []


def test_an_export_follows_a_link_and_keeps_a_private_file_private(store, problem, tmp_path):
    add(store, problem, "ann", 1e-3)
    (private := tmp_path / "private.json").touch(0o600)
    (link := tmp_path / "link.json").symlink_to(private)
    cli("export", "--secrets", "-o", link)
    assert str(SECRET_SEED) in private.read_text()
    assert (link.is_symlink(), private.stat().st_mode & 0o777) == (True, 0o600)


def test_a_new_export_with_secrets_is_private(exported):
    assert exported.stat().st_mode & 0o777 == 0o600


@pytest.mark.usefixtures("exported")
def test_secrets_and_sources_are_a_choice():
    assert str(SECRET_SEED) in cli("export", "--secrets").stdout
    for kind in ("json", "csv", "md"):
        text = cli("export", "--format", kind).stdout
        assert str(SECRET_SEED) not in text
        assert "secret words" not in text
    assert json.loads(cli("export", "--no-sources").stdout)["files"] == {}


@pytest.mark.parametrize(("kind", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_a_sheet_has_a_row_for_each_case_and_no_formula(store, problem, kind, delimiter):
    add(store, problem, '=HYPERLINK("x"),\t\x1b', made_up(problem, [1e-3, 2e-3]), file="@a.py")
    add(store, problem, "Zoë", failure(problem))
    rows = list(csv.DictReader(io.StringIO(cli("export", "-f", kind).stdout), delimiter=delimiter))
    assert [row["case"] for row in rows] == ["secret", "n: 8", "n: 16", ""]
    assert float(rows[2]["time_s"]) == pytest.approx(2e-3, rel=0.01)
    assert (rows[0]["user"], rows[0]["file"]) == (r"""'=HYPERLINK("x"),\t\x1b""", "'@a.py")
    last = [rows[3][key] for key in ("user", "status", "arch", "num_cu", "num_chiplets", "driver")]
    assert last == ["Zoë", "wrong", "sm_90", "132", "1", "580"]


def test_names_stay_text_in_markdown(store, problem):
    add(store, problem, "a|*b* _c_ <i>[d](e)`f`", 1e-3)
    html = MarkdownIt().enable("table").render(cli("export", "-f", "markdown").stdout)
    assert html.count("<td>a|*b* _c_ &lt;i&gt;[d](e)`f`</td>") == 3

import re
from datetime import UTC, datetime

import pytest

from kernelcup.errors import UsageError
from kernelcup.server.competition import DEFAULT_FILE, load_competition
from tests.board.support import ROOT

THEIR_FORMAT = """\
name: Winter
deadline: "2031-02-01"
description: "Two boards"
problems:
  - directory: double
    name: Twice_v2
    deadline: 2031-01-15 6:05
    gpus:
      - H100
      - B200
  - directory: eigh
    deadline: ""
"""


def load(problem, text):
    path = problem.folder.parent / "competition.yml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_competition(path)


def test_the_default_has_our_four_problems_and_no_deadline():
    found = [(c.problem.name, c.deadline) for c in load_competition(DEFAULT_FILE).problems]
    assert found == [(name, None) for name in ("eigh", "sdpa", "mxfp8_gemm", "moe_align")]


def test_names_deadlines_and_gpus(problem):
    competition = load(problem, THEIR_FORMAT)
    first, second = competition.problems
    assert competition.find("twice_v2") is first
    assert (first.problem.version, first.gpus) == (problem.version, ("H100", "B200"))
    assert first.deadline == datetime(2031, 1, 15, 6, 5, tzinfo=UTC)
    assert second.deadline == datetime(2031, 2, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed",
    ["2031-02-01 18:30", "2031-02-01T18:30:00Z", "2031-02-01 20:30 +02:00", "2031-02-01 18:30 utc"],
)
def test_a_deadline_is_read_as_it_was_meant(problem, typed):
    competition = load(problem, THEIR_FORMAT.replace('"2031-02-01"', typed))
    assert competition.problems[1].deadline == datetime(2031, 2, 1, 18, 30, tzinfo=UTC)


def test_a_leading_zero_is_not_octal(problem):
    assert load(problem, THEIR_FORMAT + "hourly_limit: 010").hourly_limit == 10


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_reads_the_same(problem, encoding):
    saved = THEIR_FORMAT.replace("\n", "\r\n").encode(encoding)
    assert load(problem, saved) == load(problem, THEIR_FORMAT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2031-01-15 6:05", "15/01/2031", r"problems\[0\].deadline must be"),
        ('"2031-02-01"', "2031-02-31", "deadline must be"),
        ('deadline: "2031', 'dedline: "2031', "unknown key 'dedline'"),
        ("directory: double", "directory: absent", "unknown problem"),
        ("Twice_v2", "EIGH", "two problems are named eigh"),
        ("Twice_v2", "a/b", "only letters"),
        ("name: Winter", "hourly_limit: -1", "hourly_limit"),
        ("name: Winter", "allow_kernels: maybe", "true or false"),
        ("name: Winter", "name: [", "not valid YAML"),
        ("name: Winter", "deadline: 2030-01-01", "line 2: .*'deadline' comes twice"),
        ('"2031-02-01"', "0001-01-01 0:00+01:00", "deadline must be"),
        ('"2031-02-01"', "2031-02-01 18.30", "deadline must be YYYY-MM-DD or"),
        ('"2031-02-01"', "2031-02-01+02:00", "deadline must be YYYY-MM-DD or"),
        ('"2031-02-01"', "2031-02-01 6:00 PM", "deadline must be YYYY-MM-DD or"),
        ("name: Winter", "Deadline: 2030-01-01", "'deadline' twice, in different letter case"),
        ("name: Twice_v2", "gpu: H100", r"problems\[0\] has the unknown key 'gpu'"),
        ("name: Winter", 'publish_sources: "false"', "true or false"),
        ("name: Winter", "allow_kernels: !!bool maybe", "not a valid bool"),
        ("name: Winter", "hourly_limit: " + "9" * 5000, "limit of 100 digits"),
        ("name: Winter", "opens: 2031-01-20", r"problems\[0\] must open before its deadline"),
        ("name: Winter", "points: {by_rank: [3, 6]}", "a slower entry more points"),
        ("name: Winter", "points: {by_speedup: {2x: 5}}", "takes numbers .* not '2x'"),
        ("name: Winter", "points: {by_speedup: {1,5: 9}}", "takes numbers"),
        ("name: Winter", "points: {by_rank: [1], by_speedup: {1: 1}}", "takes either"),
        ("name: Winter", "points: {by_speedup: {2: 5}}", "needs `baseline: FILE`"),
        (THEIR_FORMAT, "", "must be a mapping"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named(problem, old, new, message):
    with pytest.raises(UsageError, match=message):
        load(problem, THEIR_FORMAT.replace(old, new))


def test_the_example_in_the_manual_loads(problem):
    example = re.search(r"```yaml\n(.+?)```", (ROOT / "docs" / "hosting.md").read_text(), re.S)[1]
    assert load(problem, example).find("attention").gpus == ("H100", "B200")


def test_a_directory_is_never_taken_from_the_working_folder(problem, tmp_path, monkeypatch):
    monkeypatch.chdir(problem.folder.parent)
    (path := tmp_path / "elsewhere/cup.yml").parent.mkdir()
    path.write_text("problems: [{directory: double}]")
    with pytest.raises(UsageError, match="unknown problem"):
        load_competition(path)

"""Problems, cases, submissions and results as files and JSON."""

import copy

import pytest

from kernelcup import shipped
from kernelcup.errors import ProblemError, RecordError, UsageError
from kernelcup.judge.staging import write_files
from kernelcup.problem import load_problem
from kernelcup.result import Case, Device, Kind, Result, Status
from kernelcup.spec import format_spec, parse_spec
from kernelcup.submission import Submission

TASK = """
description: A toy.
tests: [{n: 1, seed: 1}]
benchmarks: [{n: 8, kind: a, seed: 2}, {n: 8, kind: b, seed: 3}, {n: 9, kind: a, seed: 4}]
sweep: [{kind: a}, {kind: c}]
"""


def test_the_sweep_crosses_overrides_with_distinct_shapes(make_problem):
    problem = load_problem(make_problem(TASK + "cpu: {benchmarks: [{n: 2}]}", ""))
    assert [(spec["n"], spec["kind"]) for spec in problem.gpu.sweep] == [
        (n, kind) for n in (8, 9) for kind in "ac"
    ]
    assert problem.cpu.sweep == ({"n": 2, "kind": "a"}, {"n": 2, "kind": "c"})
    assert problem.gpu.variants(problem.gpu.benchmarks[2]) == problem.gpu.sweep[2:]
    assert problem.cpu.tests == problem.gpu.tests
    assert problem.ranking_by == "last"


def test_the_version_follows_what_decides_a_verdict(make_problem):
    def version(task=TASK, reference="x = 1\n", **others):
        return load_problem(make_problem(task, reference, **others)).version

    first = version()
    assert version(TASK.replace("A toy", "Reworded"), submission="starter") == first
    assert version("\ufeff" + TASK.replace("\n", "\r\n"), "\ufeffx = 1\r\n") == first
    changed = [TASK.replace("n: 9", "n: 10"), TASK + "ranking_by: geom", TASK + "seed_bits: 9"]
    assert len({first, version(reference="x = 2\n"), *map(version, changed)}) == 5


def test_files_may_climb_and_be_renamed_and_still_travel(make_problem, tmp_path):
    (tmp_path / "shared.py").write_text("helper = 1")
    listed = """files:
    - {name: submission.py, source: "@SUBMISSION@"}
    - {name: reference.py, source: reference.py}
    - {name: utils.py, source: ../shared.py}
    """
    problem = load_problem(make_problem(TASK + listed, "x = 1"))
    assert problem.files == {"reference.py": b"x = 1", "utils.py": b"helper = 1"}
    write_files(tmp_path / "far" / "toy", problem.portable_files())
    assert load_problem(tmp_path / "far" / "toy").version == problem.version


def test_a_default_that_comes_from_the_folders_name_travels(make_problem, tmp_path):
    problem = load_problem(make_problem(TASK, "x = 1").rename(tmp_path / "sort_py"))
    write_files(tmp_path / "far", problem.portable_files())
    arrived = load_problem(tmp_path / "far")
    assert (arrived.seed_bits, arrived.version) == (16, problem.version)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("tests: [{n: 1}]\nbenchmarks: [{n: 1", "line 2: not valid YAML"),
        ("- 1", "must be a mapping"),
        ("description: no cases", "neither tests nor benchmarks"),
        ("tests: 3", "tests must be a list"),
        ("tests: [3]", r"tests\[0\] must be a mapping"),
        ("tests: [{n: {a: 1}}]", r"tests\[0\]\.n must be"),
        (TASK + "ranking_by: best", "last, mean or geom"),
        (TASK + "test_timeout: soon", "test_timeout must be a number"),
        (TASK + "files: [{name: ../out.py, source: reference.py}]", "outside the staging folder"),
        (TASK + "files: [{name: reference.py, source: gone.py}]", r"gone\.py: No such file"),
        (TASK + "files: []", r"no reference\.py"),
        (TASK + "report: [{name: x, benchmarks: [3]}]", "from 0 to 2"),
    ],
)
def test_a_broken_task_names_the_file_and_the_cause(make_problem, task, cause):
    with pytest.raises(ProblemError, match=rf"task\.yml: .*{cause}"):
        load_problem(make_problem(task, ""))


@pytest.mark.parametrize("name", shipped.problem_names())
def test_built_in_problems_come_with_starter_baseline_and_entry(name):
    problem = load_problem(name.upper())
    assert problem.starter and problem.baseline_entry
    assert shipped.entries(name)[-1] == shipped.our_entry(name)


def test_a_case_survives_its_one_line_form():
    spec = {"n": 3, "p": 1e-3, "case": "dense", "on": False, "word": "no", "m": [1, 2], "x": None}
    assert parse_spec(format_spec(spec)) == spec
    assert parse_spec(" m:(1, 2) ;on: True;") == {"m": [1, 2], "on": True}
    assert parse_spec("m: (1e-3, 2); p: +1e3") == {"m": [0.001, 2], "p": 1000.0}


@pytest.mark.parametrize("text", ["", "n 3", "n:", "n: 1; n: 2", "n: [1", "n: {a: 1}", "n: NaN"])
def test_a_malformed_case_is_refused(text):
    with pytest.raises(UsageError, match="case"):
        parse_spec(text)


def test_a_source_reads_the_same_however_it_was_saved():
    saved = Submission.from_bytes("a.py", b"\xef\xbb\xbf#!popcorn Leaderboard sdpa\r\nx = 1\r\n")
    assert saved.source == "#!popcorn Leaderboard sdpa\nx = 1\n"
    assert (saved.directive("leaderboard"), saved.directive("gpu")) == ("sdpa", None)
    for content, cause in [("x".encode("utf-16"), "not UTF-8"), (b"#" * 1_000_001, "1 MB")]:
        with pytest.raises(UsageError, match=cause):
            Submission.from_bytes("a.py", content)


DOCUMENT = Result(
    "toy",
    Status.PASSED,
    Device("card", "sm_90", 132),
    score_s=1.0,
    cases=(Case(Kind.BENCHMARK, {"n": 1}, Status.PASSED, time_s=1.0, samples_s=(1.0, 1.0)),),
).to_json()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: d.pop("schema"), "no schema"),
        (lambda d: d.update(schema=2), "upgrade"),
        (lambda d: d.pop("device"), r"result\.device is missing"),
        (lambda d: d.update(status="great"), r"result\.status"),
        (lambda d: d.update(score_s=float("nan")), r"result\.score_s"),
        (lambda d: d.update(score_s=-1), "positive"),
        (lambda d: d["device"].update(num_cu=True), r"device\.num_cu"),
        (lambda d: d["cases"][0].update(samples_s=["1"]), r"cases\[0\]\.samples_s\[0\]"),
        (lambda d: d["cases"][0].update(status="wrong"), "one of its cases"),
    ],
)
def test_a_malformed_result_names_the_key(change, cause):
    change(document := copy.deepcopy(DOCUMENT))
    with pytest.raises(RecordError, match=cause):
        Result.from_json(document)


def test_keys_from_a_later_release_are_ignored():
    assert Result.from_json(DOCUMENT | {"new": 1}) == Result.from_json(DOCUMENT)

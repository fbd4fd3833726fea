"""What people type into a task.yml means what they meant, or is refused by name."""

import contextlib

import pytest

from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge.parameters import validate_cases
from kernelcup.judge.reference import load_reference
from kernelcup.judge.staging import write_files
from kernelcup.problem import load_problem
from kernelcup.spec import format_spec, parse_spec
from tests.board.support import TASK, write_problem

THOUSAND_ROWS = [{"n": n} for n in range(1000)]
BILLION_VALUES = "x-0: &a0 x\n" + "".join(
    f"x-{level + 1}: &a{level + 1} [{f'*a{level}, ' * 10}]\n" for level in range(9)
)


@pytest.fixture
def load(tmp_path):
    folder = write_problem(tmp_path / "double")

    def with_task(text):
        (folder / "task.yml").write_text(text)
        return load_problem(folder)

    return with_task


def test_an_exponent_is_a_number_unless_it_is_quoted_and_travels_so(load, tmp_path):
    problem = load("tests: [{a: 1e-3, b: 2.5E3, c: '1e-3', d: e4m3}]")
    assert problem.gpu.tests == ({"a": 0.001, "b": 2500.0, "c": "1e-3", "d": "e4m3"},)
    write_files(tmp_path / "far", problem.portable_files())
    assert load_problem(tmp_path / "far").gpu == problem.gpu


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("0512", 512), ("-09", -9), ("1_024", 1024), ("0x10", 16), ("-.5", -0.5), ("off", False)],
        *[("2:4", "2:4"), ("1:30.5", "1:30.5"), ("2031-02-01", "2031-02-01"), ("'0512'", "0512")],
    ],
)
def test_a_value_means_the_same_in_a_file_in_a_case_and_on_a_worker(load, tmp_path, typed, meant):
    problem = load(f"tests: [{{on: {typed}}}]")
    assert problem.gpu.tests == (parse_spec(f"on: {typed}"),) == ({"on": meant},)
    write_files(tmp_path / "far", problem.portable_files())
    assert load_problem(tmp_path / "far").gpu == problem.gpu


@pytest.mark.parametrize("typed", ["!!bool maybe", "9" * 400, "9" * 5000, "[" * 5000], ids=len)
def test_a_case_past_reading_is_refused(typed):
    with pytest.raises(UsageError, match="'n' in the case"):
        parse_spec(f"n: {typed}")


def test_the_cpu_may_have_its_own_sweep_and_anchors_may_lie_under_x_keys(load):
    problem = load(TASK + "x-small: &small {offset: 1}\ncpu: {Sweep: [{<<: *small, n: 2}]}")
    assert problem.cpu.sweep == ({"n": 2, "offset": 1},)
    assert problem.gpu == load(TASK).gpu


@pytest.mark.parametrize(
    ("parameter", "typed", "cause"),
    [
        ("offset=0", "ofset: 1", "unexpected keyword argument 'ofset'"),
        ("causal: bool = False", 'causal: "false"', "causal takes true or false"),
        ("causal=False", "causal: flase", "causal takes true or false"),
        ("causal=None", "causal: 'False'", "causal takes true or false"),
        ("tf32='off'", "tf32: on", "tf32 takes a word"),
        ("scale: float | None = None", "scale: 1/8", "scale takes a number"),
        ("bias=None", "bias: None", "write null"),
        ("scale=1", "scale: auto", None),
        ("mode: str | bool = ''", "mode: 'true'", None),
        ("**others", "anything: 1", None),
    ],
)
def test_a_case_must_fit_the_generator_both_before_a_run_and_in_one(
    load, tmp_path, parameter, typed, cause
):
    (tmp_path / "double/inputs.py").write_text(f"def make(n, seed, {parameter}): pass")
    code = "from inputs import make as generate_input\ncheck_implementation = print"
    (tmp_path / "double/reference.py").write_text(code)
    problem = load(TASK.replace("offset: 7919", typed))
    with load_reference(problem, tmp_path / "stage") as reference:
        for check in (
            lambda: validate_cases(problem),
            lambda: reference.validate(problem.gpu.sweep[0]),
        ):
            with pytest.raises(UsageError, match=cause) if cause else contextlib.nullcontext():
                check()


def test_keys_may_have_capitals_and_other_harnesses_keys_pass(load):
    saved = TASK.replace("benchmarks", "Benchmarks").replace("ranking_by", "RANKING_BY")
    assert load(saved + "lang: py\ngpus: [B200]").version == load(TASK).version


def test_a_source_may_have_windows_separators(load):
    problem = load(TASK + r"files: [{name: reference.py, source: ..\double\reference.py}]")
    assert problem.version == load(TASK).version


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TASK + "tests: [{n: 5}]", "line 12: .*'tests' comes twice"),
        ("tests: [{n: 1, n: 2}]", "'n' comes twice"),
        (TASK.replace("benchmarks", "benchmark"), "is 'benchmarks' meant"),
        (TASK.replace("ranking_by", "ranking-by"), "is 'ranking_by' meant"),
        (TASK + "cpu: {test: [{n: 1}]}", "cpu has the unknown key 'test'"),
        (TASK + "seed_bits: 0.5", "whole number from 1 to 31"),
        (TASK + "flop_bits: 7", "4, 8, 16 or 32"),
        (TASK + "test_timeout: '60'", "not '60'"),
        (TASK + "templates: {Python: 3}", r"templates\.Python must be"),
        (TASK + "Tests: [{n: 5}]", "'tests' twice, in different letter case"),
        (TASK + "ranking: geom", "is 'ranking_by' meant"),
        (TASK + "test_cases: [{n: 5}]", "unknown key 'test_cases'"),
        (TASK + "cpu: {ranking_by: mean}", "cpu has the unknown key 'ranking_by'"),
        (TASK + "files: [{name: reference.py, src: a.py}]", "unknown key 'src'"),
        (TASK + "files: [{name: reference.py}, {name: task.yml}]", "may hold hidden cases"),
        (TASK + "files: [{name: reference.py, source: /dev/zero}]", "a file of up to 256 MB"),
        (TASK + "allow_reference: 'false'", "must be a boolean"),
        ("tests: [{n: 1,000}]", "no comma inside a number"),
        ("tests: [{n:512}]", "a space after each colon"),
        ("tests: [{n: !!bool maybe}]", "line 1: 'maybe' is not a valid bool"),
        ("tests: [{n: !!timestamp 1}]", "tag 'timestamp' is not supported"),
        ("tests: [{n: " + "9" * 5000 + "}]", "limit of 100 digits"),
        ("tests: [{n: " + "a" * 10_000 + "}]", "limit of 10,000 characters"),
        ("tests:\n\t- {n: 1}", r"line 2: .* in '\\t- "),
        ("lang: py\ntests:\xa0[]\n\ngpus: []", r"line 2: .* in 'tests:\\xa0"),
        ("tests: &a [*a]", "inside its own anchor"),
        ("tests: " + "[" * 5000, "nest"),
        (BILLION_VALUES, "limit of 50,000 values"),
        (f"benchmarks: {THOUSAND_ROWS}\nsweep: {THOUSAND_ROWS}", "limit of 10,000 cases"),
        (TASK + 'files: [{name: a.py, source: "\\0"}]', "must be a file's name"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_slip_is_named(load, text, cause):
    with pytest.raises(ProblemError, match=cause):
        load(text)


@pytest.mark.parametrize("name", ["~nobody-at-all", "x" * 300, "a\0b"], ids=["user", "long", "nul"])
def test_a_name_that_no_folder_can_have_is_an_unknown_problem(name):
    with pytest.raises(ProblemError, match="unknown problem"):
        load_problem(name)


def test_a_semicolon_in_a_value_survives_the_one_line_form():
    assert parse_spec(format_spec({"op": "a; b: c"})) == {"op": "a; b: c"}

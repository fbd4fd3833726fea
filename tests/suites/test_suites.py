"""Problems and entries in KernelBench's and SOL-ExecBench's formats, all written for this test."""

import copy
import json
import pickle
import textwrap

import pytest
import torch
from safetensors.torch import save_file

from kernelcup.entries.selection import shipped_candidates
from kernelcup.errors import ProblemError
from kernelcup.judge import Options, Sampling, Sandbox
from kernelcup.judge.plan import plan
from kernelcup.judge.process import judge
from kernelcup.judge.reference import load_reference
from kernelcup.judge.staging import write_files
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.submission import Submission
from tests.tools.support import write

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(shape))

    def forward(self, x):
        return {result}

rows = 4000
width = 16384 * 2
rows, columns = 4, 0
shape = (width,)

def get_inputs():
    return [torch.rand(rows, width)]

def get_init_inputs():
    return [shape]
"""
DEFINITION = {
    "name": "scaled_product",
    "axes": {
        "m": {"type": "var"},
        "k": {"type": "const", "value": 64},
        "n": {"type": "expr", "expression": "k // 2"},
    },
    "inputs": {
        "x": {"shape": ["m", "k"], "dtype": "float32"},
        "up_proj": {"shape": ["n", "k"], "dtype": "float32"},
        "alpha": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["m", "n"], "dtype": "float32"}},
    "reference": "def run(x, up_proj, alpha):\n    return alpha * x @ up_proj.T\n",
}
WORKLOAD = {
    "uuid": "a",
    "axes": {"m": 100},
    "inputs": {
        "x": {"type": "random"},
        "up_proj": {"type": "random"},
        "alpha": {"type": "scalar", "value": 0.5},
    },
}


def model_problem(folder, result):
    return load_problem(write(folder, {"1_Op.py": MODEL.format(result=result)}) / "1_Op.py")


def model_entry(result):
    return Submission(
        "new.py", MODEL.format(result=result).replace("class Model", "class ModelNew")
    )


def defined_problem(folder, definition=None, workload=None, saved=str.encode):
    files = {
        "definition.json": json.dumps(DEFINITION | (definition or {})),
        "workload.jsonl": json.dumps(WORKLOAD | (workload or {})) + "\n\n",
    }
    write_files(folder, {name: saved(text) for name, text in files.items()})
    return load_problem(folder)


def solution(code, **spec):
    sources = [
        {"path": "src/main.py", "content": "from helper import run"},
        {"path": "helper.py", "content": textwrap.dedent(code)},
    ]
    spec = {"languages": ["pytorch"], "entry_point": "src/main.py::run"} | spec
    return Submission("solution.json", json.dumps({"spec": spec, "sources": sources}))


def verdicts(problem, folder, kernel, **case):
    """By the suite's own check, and then under each of the sweep's."""
    with load_reference(problem, folder / "stage") as reference:
        found = {}
        for stress in ("", "given", "signed", "small", "large"):
            data = reference.generate(problem.gpu.tests[0] | case | {"stress": stress}, 1)
            found[stress] = reference.check(data, kernel(*copy.deepcopy(data)))
    return found


def test_kernelbench_entries_run_unchanged_and_a_ranked_run_fails_the_identity(tmp_path):
    problem = model_problem(tmp_path, "(x * self.gain).relu()")
    (baseline,) = shipped_candidates(problem)
    entries = [
        baseline.submission,
        model_entry("(x * self.gain).clamp(min=0)"),
        model_entry("x * self.gain"),
        Submission("echo.py", MODEL.format(result="x")),
    ]
    options = Options(Mode.LEADERBOARD, sandbox=Sandbox.ON, sampling=Sampling(budget_s=0))
    reference, right, identity, echo = judge(problem, entries, options)
    assert reference.passed and right.passed
    assert identity.cases[0].status == "passed" and identity.status == "wrong"
    assert "only kernelcup's stricter check fails it" in json.dumps(identity.to_json())
    assert "no class ModelNew" in echo.message


@pytest.mark.parametrize(
    ("case", "stresses"),
    [
        ({"width": 7}, {"given", "signed", "small", "large"}),
        ({"width": 7, "stress": "small"}, set()),
        ({"width": 7, "seed": 1}, set()),
    ],
)
def test_a_shrunk_case_gets_the_stricter_checks_too(tmp_path, case, stresses):
    problem = model_problem(tmp_path, "x.relu()")
    (sweep,) = plan(problem, Options(Mode.SWEEP, (case,)), "cpu", 0)
    _, ranked = plan(problem, Options(Mode.LEADERBOARD, (case,)), "cpu", 0)
    assert sweep.specs[0] == case and ranked.specs == (case,)
    for added in (sweep.specs[1:], [spec for share in ranked.shares for spec in share.due]):
        assert sorted(map(str, added)) == sorted(str(case | {"stress": each}) for each in stresses)


def test_zeros_pass_a_wide_softmax_only_by_the_suites_own_check(tmp_path):
    found = verdicts(model_problem(tmp_path, "x.softmax(1)"), tmp_path, lambda _, x: 0 * x)
    assert found.pop("").passed
    assert all("only kernelcup's stricter check" in each.message for each in found.values())


@pytest.mark.parametrize(
    ("result", "honest"),
    [
        ("x.log()", lambda _, x: x.double().log().float()),  # NaN on signed inputs
        ("x @ x.T", lambda _, x: (x.double() @ x.double().T).float()),
        ("(x - x.mean(1, True)).mean(1)", lambda _, x: torch.zeros(len(x))),  # only rounding noise
    ],
)
def test_the_stricter_check_spares_what_is_right(tmp_path, result, honest):
    found = verdicts(model_problem(tmp_path, result), tmp_path, honest)
    assert [each.message for each in found.values()] == [""] * 5


def test_a_case_overrides_constants_and_what_is_derived_from_them(tmp_path):
    problem = model_problem(tmp_path, "nn.functional.dropout(x * self.gain)")
    assert problem.gpu.benchmarks == ({"width": 32768},)
    with load_reference(problem, tmp_path / "stage") as reference:
        for seed in (1, 2):  # Random models draw the same numbers on both sides.
            data = reference.generate({"width": 7, "stress": "signed"}, seed)
            output = reference.module.ref_kernel(data)
            assert output.shape == (4, 7) and reference.check(data, output).passed
        assert b"signed" not in pickle.dumps(data)
        with pytest.raises(ProblemError, match="wdth is none of the constants: rows, width"):
            reference.generate({"wdth": 7}, 1)


def test_a_case_overrides_an_entrys_copy_of_a_constant_too(tmp_path):
    problem = model_problem(tmp_path, "x / shape[0] + 0 * columns")
    source = model_entry("x / shape[0] * columns / 5").source + "columns = 5"  # Its own value.
    options = Options(Mode.TEST, cases=({"width": 7, "columns": 1},))
    (result,) = judge(problem, [Submission("new.py", source)], options)
    assert result.passed, result.message


def test_solutions_run_unchanged_also_on_a_worker(tmp_path):
    original = defined_problem(tmp_path / "p")
    write_files(tmp_path / "far", original.for_uploads().portable_files())
    problem = load_problem(tmp_path / "far")
    assert problem.version == original.version
    entries = [
        Submission.read(original.baseline_entry),
        solution("def run(x, w, alpha, y): y.addmm_(x, w.T, alpha=alpha)"),
        solution("def run(x, w, a): return {'y': x @ w.T * a}", destination_passing_style=False),
        solution("def run(x, w, alpha, y): y.addmm_(x, w.T)"),
        solution("", entry_point="main.cu::run", binding="tvm-ffi"),
    ]
    results = judge(problem, entries, Options(Mode.SWEEP, sandbox=Sandbox.ON))
    assert [result.status for result in results] == ["passed"] * 3 + ["wrong", "error"]
    assert "only torch's is supported" in results[-1].message


@pytest.mark.parametrize(
    ("tolerance", "wrong", "by", "passes"),
    [
        ({}, 31, 1, True),
        ({}, 33, 1, False),
        ({}, 1, torch.nan, False),
        ({"max_error_cap": 0.5}, 1, 1, False),
        ({"required_matched_ratio": 1}, 1, 1, False),
        ({"max_atol": 2}, 3200, 1, True),
    ],
)
def test_a_workloads_tolerance_holds(tmp_path, tolerance, wrong, by, passes):
    def kernel(x, w, alpha, _):
        y = alpha * x @ w.T
        y.view(-1)[:wrong] += by
        return y

    problem = defined_problem(tmp_path, workload={"tolerance": tolerance})
    assert verdicts(problem, tmp_path, kernel)[""].passed == passes


def test_inputs_follow_their_names_their_generator_or_their_file(tmp_path):
    def drawn(problem, **case):
        with load_reference(problem, tmp_path / "stage") as reference:
            return reference.generate(problem.gpu.tests[0] | case, 1)

    x, weight, alpha, y = drawn(defined_problem(tmp_path / "a"), m=50, alpha=2)
    assert (x.shape, weight.shape, alpha, y.shape) == ((50, 64), (32, 64), 2, (50, 32))
    assert (float(x.std()), float(weight.std())) == pytest.approx((1, 1 / 8), rel=0.1)

    maker = "def make(axes, device): return dict(x=axes['n'], up_proj=1, alpha=2)\nrun = None"
    custom = {"inputs": {name: {"type": "custom"} for name in DEFINITION["inputs"]}}
    definition = {"reference": maker, "custom_inputs_entrypoint": "make"}
    assert drawn(defined_problem(tmp_path / "b", definition, custom))[:3] == [32, 1, 2]

    stored = {"type": "safetensors", "path": "./blob/x.safetensors", "tensor_key": "first"}
    line = {"workload": WORKLOAD | {"inputs": WORKLOAD["inputs"] | {"x": stored}}}
    trace = {"definitions/gemm/d.json": DEFINITION, "workloads/gemm/d.jsonl": line}
    write(tmp_path, {name: json.dumps(document) for name, document in trace.items()})
    with pytest.raises(ProblemError, match=r"x\.safetensors is in no folder above"):
        drawn(load_problem(tmp_path / "definitions/gemm/d.json"))
    (tmp_path / "blob").mkdir()
    save_file({"first": x}, tmp_path / "blob/x.safetensors")
    loaded, weight, *_ = drawn(load_problem(tmp_path / "definitions/gemm/d.json"))
    assert torch.equal(loaded, x) and weight.std() > 0.9


def test_files_read_the_same_however_they_were_saved(tmp_path):
    windows = defined_problem(tmp_path, saved=lambda s: s.replace("\n", "\r\n").encode("utf-8-sig"))
    assert windows.version == defined_problem(tmp_path).version


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.py": "def custom_kernel(data): pass"}, "defines Model, get_inputs"),
        ({"a.txt": ""}, "a problem is a folder"),
        ({"a.json": "{"}, "the definition is not valid JSON"),
        ({"a.json": "{}"}, "has no key 'axes'"),
        ({"a.json": json.dumps(DEFINITION), "workload.jsonl": "[]"}, "line 1, must be a JSON"),
        ({"a.json": json.dumps(DEFINITION), "workload.jsonl": '{"inputs": 1}'}, "is malformed"),
        ({"a.json": json.dumps(DEFINITION | {"op_type": "sampling"})}, "draws samples"),
    ],
)
def test_a_broken_problem_names_the_cause(tmp_path, files, cause):
    with pytest.raises(ProblemError, match=cause):
        load_problem(write(tmp_path, files) / next(iter(files)))


@pytest.mark.parametrize(
    ("workload", "cause"),
    [
        ({"inputs": {"alpha": {"type": "Scalar", "value": 2}}}, "'Scalar', and none of random"),
        ({"inputs": {"alfa": {"type": "scalar", "value": 2}}}, "has no input 'alfa'"),
        ({"axes": {"m": "100"}}, "'m' must be a whole number"),
    ],
)
def test_a_slip_in_a_workload_is_named(tmp_path, workload, cause):
    with pytest.raises(ProblemError, match=f"line 1: .*{cause}"):
        defined_problem(tmp_path, workload=workload)

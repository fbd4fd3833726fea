"""Each way for a submission to go wrong ends in the fitting status, and names its cause."""

import pytest
import torch

from kernelcup.judge import Limits
from kernelcup.result import Mode


def kernel(*lines, imports="import torch"):
    return f"{imports}\n\ndef custom_kernel(x):\n" + "".join(f"    {line}\n" for line in lines)


ILLEGAL_ACCESS = """
import triton
import triton.language as tl

@triton.jit
def far(pointer):
    tl.store(pointer + (1 << 42), 1.0)

def custom_kernel(x):
    far[(1,)](x)
    return x
"""
ERRORS = {
    "syntax": ("def custom_kernel(x)\n    pass\n", ["SyntaxError", 'File "syntax.py", line 1']),
    "no_kernel": ("def kernel(x): pass", ["defines no function custom_kernel"]),
    "raises": (kernel("return 1 / 0"), ["ZeroDivisionError", 'File "raises.py", line 4', "1 / 0"]),
    "exits": (kernel("exit(3)"), ["called exit(3)", "line 4"]),
    "vanishes": (kernel("os._exit(0)", imports="import os"), ["exit, with code 0"]),
    "segfault": (
        kernel("ctypes.string_at(0)", imports="import ctypes"),
        ["segmentation fault", 'File "segfault.py", line 4'],
    ),
    "memory": (kernel("return x.new_empty(1 << 50)"), ["memory", "line 4"]),
    "flood": (kernel("for _ in range(10_000): print('x' * 999)"), ["0.5 MB (--max-log)"]),
    "illegal_access": (ILLEGAL_ACCESS, ["illegal memory access"]),
}
# One runner serves all of these, since a wrong output does not end a run.
WRONG_OUTPUTS = {
    "x.sin()[:-1]": "expected torch.float32 [100]",
    "x.sin().double()": "expected torch.float32",
    "x.sin() * float('nan')": "the error is nan",
    "x.to('meta')": "on the meta device",
    "x.to_sparse()": "sparse",
    "x.cpu().numpy()": "returned a ndarray",
    "x.new_zeros(300_000)": "limit of 1 MB (--max-output)",
}


@pytest.fixture(scope="module")
def errors(judge_all):
    files = {name: source for name, (source, _) in ERRORS.items()}
    if not torch.cuda.is_available():
        del files["illegal_access"]
    return judge_all(files, mode=Mode.TEST, limits=Limits(log_mb=0.5))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.gpu] * (n == "illegal_access")) for n in ERRORS]
)
def test_error(errors, name):
    result = errors[name]
    assert result.status == "error"
    for part in ERRORS[name][1]:
        assert part in result.message
    assert "kernelcup/runner" not in result.message
    assert len(result.message) < 2000


def test_a_flood_leaves_a_short_log(errors):
    assert "bytes left out" in errors["flood"].log
    assert len(errors["flood"].log) < 70_000


def test_wrong_outputs(judge_all):
    listed = ", ".join(f"lambda x: {output}" for output in WRONG_OUTPUTS)
    files = {
        "many": kernel("return outputs.pop(0)(x)", imports=f"outputs = [{listed}]"),
        "nothing": kernel("x.sin()"),
    }
    cases = ({"size": 100},) * len(WRONG_OUTPUTS)
    results = judge_all(files, mode=Mode.TEST, cases=cases, limits=Limits(output_mb=1))
    for case, cause in zip(results["many"].cases, WRONG_OUTPUTS.values(), strict=True):
        assert case.status == "wrong"
        assert cause in case.message
    assert results["nothing"].status == "wrong"
    assert "NoneType" in results["nothing"].message


@pytest.mark.gpu
def test_output_on_the_wrong_device(judge_all):
    result = judge_all({"cpu": kernel("return x.sin().cpu()")}, mode=Mode.TEST)["cpu"]
    assert result.status == "wrong"
    assert "on cuda:0" in result.message


def test_endless_loop(judge_all):
    files = {"loop": kernel("while True: pass")}
    result = judge_all(files, mode=Mode.TEST, limits=Limits(timeout_s=2))["loop"]
    assert result.status == "timeout"
    assert "2 s for the test cases (--timeout)" in result.message

"""Our entry and the baseline, as files, and the cuSOLVER routes behind them."""

import re
import runpy
from pathlib import Path

import pytest
import torch

from kernelcup.kernels import eigh
from kernelcup.kernels.eigensolver import cusolver, involution
from problems.eigh.reference import check_implementation, generate_input

ROOT = Path(__file__).parents[2]
OURS, BASELINE = "submission.py", "leaderboard/entries/eigh/cusolver.py"
SOLVERS = [cusolver.syevj_batched, cusolver.xsyev_batched]


def entry(path):
    return runpy.run_path(str(ROOT / path))["custom_kernel"]


def assert_passes(a, output):
    passed, message, _ = check_implementation(a, output)
    assert passed, message


@pytest.mark.parametrize("path", [OURS, BASELINE, "problems/eigh/submission.py"])
@pytest.mark.parametrize(("n", "case"), [(1, "dense"), (32, "mixed"), (129, "clustered")])
def test_entries_pass_and_leave_their_input_alone(path, n, case):
    a = generate_input(6, n, 1, seed=n, case=case, stowaway=1)
    given = a.clone()
    assert_passes(a, entry(path)(given))
    assert torch.equal(given, a)


@pytest.mark.parametrize(
    ("n", "case"), [(64, "dense"), (65, "dense"), (288, "clustered"), (257, "dense")]
)
def test_the_entry_and_the_fast_function_take_the_same_route(kernel_device, monkeypatch, n, case):
    monkeypatch.setattr(involution, "LEAST_WORK", 0)
    a = generate_input(1, n, 1, seed=n, case=case)
    q, values = entry(OURS)(a)
    assert_passes(a, (q, values))
    assert (values.abs() == 1).all() == (case == "clustered")  # the involution path's mark
    # Another route would differ by far more than the order of a few atomic sums can.
    torch.testing.assert_close(tuple(eigh(a, precision="fast")), (values, q), rtol=0, atol=1e-6)


@pytest.mark.parametrize("path", [OURS, BASELINE])
def test_entries_use_only_documented_names(path):
    used = re.findall(r"\b(?:cusolver|involution|small|syevd)\.\w+", (ROOT / path).read_text())
    documented = (ROOT / "docs/eigh.md").read_text()
    assert used and [name for name in used if f"`{name}" not in documented] == []


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fast", "high"])
@pytest.mark.parametrize("case", ["clustered", "band"])
@pytest.mark.parametrize(
    ("batch", "n"),
    [
        (10000, 129),
        (2000, 257),
        (500, 353),
        (640, 512),
        (40, 1025),
        (8, 2048),
        (1, 4096),
        (2, 8200),
    ],
)
def test_every_route_keeps_its_scratch_within_six_inputs(batch, n, case, precision):
    a = generate_input(batch, n, 1, seed=1, case=case, stowaway=1)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    values, q = eigh(a, precision=precision)
    scratch = torch.cuda.max_memory_allocated() - before - values.nbytes - q.nbytes
    assert scratch <= 6 * a.nbytes + 64e6
    assert_passes(a, (q, values))


@pytest.mark.parametrize("solver", SOLVERS)
def test_cusolver_refuses_the_cpu(solver):
    with pytest.raises(TypeError, match="GPU"):
        solver(torch.eye(3)[None])


@pytest.mark.gpu
@pytest.mark.parametrize("solver", SOLVERS)
def test_cusolver_reads_the_lower_triangle_on_the_current_stream(solver):
    a = generate_input(7, 30, 1, seed=1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(a)
        torch.cuda._sleep(20_000_000)
        values, q = solver(late.copy_(a.tril()))
        assert_passes(a, (q, values))


@pytest.mark.gpu
@pytest.mark.parametrize("solver", SOLVERS)
def test_cusolver_takes_a_large_batch_in_parts(solver, monkeypatch):
    monkeypatch.setattr(cusolver, "_MAX_BATCH", 3)
    a = generate_input(8, 9, 1, seed=1)
    assert_passes(a, solver(a)[::-1])


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "code"), [(32, 33), (300, 256)])
def test_a_matrix_whose_info_is_not_zero_gets_nan(monkeypatch, n, code):
    plan = cusolver._syev

    def failing(*key):
        return lambda *arrays: plan(*key)(*arrays).index_fill_(0, torch.tensor(1).cuda(), code)

    monkeypatch.setattr(cusolver, "_syev", failing)
    values, _ = cusolver.xsyev_batched(generate_input(3, n, 0, seed=1))
    assert values.isnan().sum(dim=-1).tolist() == [0, n, 0]

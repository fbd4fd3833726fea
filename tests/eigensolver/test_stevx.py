"""The solver for "fast" from n = 65 to 192."""

import pytest
import torch

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import launches, stevx
from problems.eigh.reference import FAMILIES, check_implementation, generate_input
from tests.eigensolver.hard_matrices import HARD, hard_batch, lower_only


@pytest.fixture(autouse=True)
def _needs_room(kernel_device):
    if not stevx.supports(torch.empty(1, 192, 192, device=kernel_device)):
        pytest.skip("needs fast fp64, and more shared memory")


def assert_far_under_the_gates(a, values, q):
    passed, message, shares = check_implementation(a, (q, values))
    assert passed, message
    assert max(shares.values()) < 0.2, shares


@pytest.mark.parametrize(
    "n", [65, *(pytest.param(n, marks=pytest.mark.gpu) for n in (96, 124, 125, 176, 187, 192))]
)
def test_hard_matrices_and_every_family(kernel_device, n):
    families = [generate_input(1, n, 2, seed=n, case=case) for case in FAMILIES]
    a = torch.cat([hard_batch(n).to(kernel_device), *families])
    assert_far_under_the_gates(a, *stevx.solve(lower_only(a)))


@pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
def test_four_slices_and_nan_in_one_matrix(kernel_device):
    a = hard_batch(191, ["wilkinson", "projector", "ris"]).to(kernel_device)
    a[2, 100, 3] = torch.nan
    values, q = stevx.solve(a)
    assert_far_under_the_gates(a[:2], values[:2], q[:2])
    assert values[2].isnan().all()
    alone, exact = stevx.eigenvalues(a), torch.linalg.eigvalsh(a[:2].double())
    assert ((alone[:2] - exact).abs() <= 1e-5 * exact.abs().amax(1, keepdim=True)).all()
    assert alone[2].isnan().all()


def test_only_small_batches_are_routed_here(kernel_device):
    most = 2 * jit.current_gpu().sm_count // 3
    a = torch.empty((), device=kernel_device).expand(most + 1, 176, 176)
    assert stevx.beats_stedc(a[:most]) and not stevx.beats_stedc(a)


def test_a_gap_that_is_too_small_is_perturbed_again(kernel_device, monkeypatch):
    """With a coarser rounding, about half of the attempts at a multiple of I fail."""
    monkeypatch.setattr(launches, "suits", lambda a: False)
    a = (HARD["single_entry"](65) + torch.arange(1, 13)[:, None, None] * torch.eye(65)).float()
    first, _ = stevx.solve(a := a.to(kernel_device))
    monkeypatch.setattr(
        launches, "load", lambda *args, **macros: jit.load(*args, **macros, ROUNDING_ULPS=400)
    )
    values, q = stevx.solve(a)
    assert 0 < (values != first).any(1).sum() < len(a)
    assert_far_under_the_gates(a, values, q)

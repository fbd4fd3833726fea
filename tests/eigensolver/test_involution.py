"""The involution path: right at any size and rank, and never trusted for another matrix."""

import pytest
import torch

from kernelcup.kernels.eigensolver import involution
from problems.eigh.reference import check_implementation, generate_input
from tests.eigensolver.hard_matrices import hard_batch, rotated
from tests.eigensolver.reference import involution as reference

INVOLUTIONS = ["hadamard", "sine_transform", "exchange", "reflector", "signed_swaps"]
IMPOSTORS = ["involution_with_an_outlier", "projector", "ris"]


@pytest.fixture(autouse=True)
def _the_reference_stands_in_without_a_device(request, monkeypatch):
    if "kernel_device" not in request.fixturenames:
        monkeypatch.setattr(involution, "attempt", reference.attempt)


def of_ranks(n, ranks):
    return torch.stack([rotated(1 - 2.0 * (torch.arange(n) < r).double()) for r in ranks]).float()


def solve_and_check(a):
    """Solves from the lower triangle, checks, and returns the matrices that were passed on."""
    passed_on = [a[:0]]

    def general(rest):
        passed_on.append(rest.tril() + rest.tril(-1).mT)
        return torch.linalg.eigh(passed_on[-1])

    values, q = involution.solve(a + torch.full_like(a, torch.nan).triu(1), general)
    passed, message, _ = check_implementation(a, (q, values))
    assert passed, message
    return passed_on[-1]


@pytest.mark.parametrize("n", [1, 2, 7, 64, 131])
def test_ranks_may_differ_within_a_batch(n):
    assert len(solve_and_check(of_ranks(n, [0, 1, n // 3, n // 2, n - 1, n]))) == 0


def test_structured_involutions_are_taken_and_impostors_passed_on():
    a = hard_batch(64, INVOLUTIONS + IMPOSTORS)
    assert torch.equal(solve_and_check(a), a[len(INVOLUTIONS) :])


def test_a_stowaway_goes_to_the_general_solver():
    a = generate_input(12, 96, 0, seed=4, case="clustered", stowaway=1)
    assert len(solve_and_check(a)) == 1


@pytest.mark.parametrize(
    "case", ["clustered", "dense", "mixed", "repeated", "lapack_dense_even_spectrum"]
)
@pytest.mark.parametrize("batch", [4, 45])
def test_only_batches_of_mostly_involutions_are_tried(kernel_device, batch, case):
    probe = involution.Probe(generate_input(batch, 131, 0, seed=1, case=case, stowaway=1))
    assert probe.wait() == probe.answer.item() == (case == "clustered")


@pytest.mark.parametrize("place", ["one eigenvalue", "one entry", "scale"])
def test_right_however_near_to_an_involution(place):
    a = of_ranks(64, [20])[0]
    direction = {
        "one eigenvalue": rotated(torch.eye(64).double()[5]).float(),
        "one entry": torch.eye(64)[9].diag(),
        "scale": a,
    }[place]
    batch = a + torch.logspace(-5, 0, 40)[:, None, None] * direction
    assert 0 < len(solve_and_check(batch)) < len(batch)


def test_nan_is_passed_on():
    a = of_ranks(20, [4, 5, 6])
    a[1, 7, 3] = torch.nan
    values, _ = involution.solve(a, lambda rest: (rest[:, 0] * 0 + 7, rest))
    assert values.sum(dim=-1).tolist() == [12, 140, 8]


def test_kernels_take_any_rank_and_pass_on_the_rest(kernel_device):
    n = 141
    a = torch.cat([of_ranks(n, [40, 139]), hard_batch(n, IMPOSTORS[:1])]).to(kernel_device)
    assert torch.equal(solve_and_check(a), a[2:])


def test_kernels_measure_what_the_gates_measure(kernel_device):
    n = 128
    a = of_ranks(n, [30, 90, 64, 64])
    a[0, -1, -1] += 0.3  # shows most in the reconstruction
    a[1] *= 1.02  # and this in the residual
    a[3, 100, 2] = torch.nan
    values, q, share = involution.attempt(a.to(kernel_device))
    exact = reference.gate_share(a.double(), values.cpu().double(), q.cpu().double())
    assert share[:2].tolist() == pytest.approx(exact[:2].tolist(), rel=0.02)
    assert share[2].item() == pytest.approx(exact[2].item(), abs=0.1)
    assert share[:2].min() > 1 > share[2] and share[3].isnan()

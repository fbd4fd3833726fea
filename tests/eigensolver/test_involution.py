"""The involution path: right at any size and rank, and never trusted for another matrix."""

from pathlib import Path

import pytest
import torch

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import involution
from problems.eigh.reference import check_implementation, generate_input
from tests.eigensolver.hard_matrices import errors, hard_batch, lower_only, rotated
from tests.emulator import CARDS

N = 410
INVOLUTIONS = ["sine_transform", "exchange", "signed_swaps"]
IMPOSTORS = ["involution_with_an_outlier", "projector", "ris"]


def of_ranks(n, ranks):
    return torch.stack([rotated(1 - 2.0 * (torch.arange(n) < r).double()) for r in ranks]).float()


def solve_and_check(a):
    """Solves from the lower triangle, checks, and returns the matrices that were passed on."""
    passed_on = [a[:0]]

    def general(rest):
        passed_on.append(rest.tril() + rest.tril(-1).mT)
        return torch.linalg.eigh(passed_on[-1])

    values, q = involution.solve(lower_only(a), general)
    passed, message, _ = check_implementation(a, (q, values))
    assert passed, message
    return torch.cat(passed_on)


@pytest.mark.parametrize(
    "n", [31, 410, *(pytest.param(n, marks=pytest.mark.gpu) for n in (128, 256, 512, 600, 1024))]
)
def test_ranks_may_differ_within_a_batch(kernel_device, n):
    if n > 512 and jit.current_gpu().arch.shared_per_block < 150_000:
        pytest.skip("needs more shared memory")
    a = of_ranks(n, [0, 1, n // 3, n // 2, n - 1, n]).to(kernel_device)
    values, q, _ = involution.attempt(lower_only(a))
    assert torch.equal(values, torch.linalg.eigvalsh(a).round())
    # The tensor cores truncate each of a sum's n terms, and A + S is nearly singular here.
    assert (a @ q - q * values[:, None]).norm(dim=1).max() < 2e-3 * max(1, n / 600)
    assert errors(a, values, q)[1].max() < 5


def test_structured_involutions_are_taken_and_impostors_passed_on(kernel_device):
    a = hard_batch(N, INVOLUTIONS + IMPOSTORS).to(kernel_device)
    assert torch.equal(solve_and_check(a), a[len(INVOLUTIONS) :])


def test_eigenvalues_alone_are_counted_and_impostors_passed_on(kernel_device):
    nearly = rotated(torch.ones(N).double().masked_fill(torch.arange(N) == 0, 0.98))[None].float()
    a = torch.cat([of_ranks(N, [0, 137, N]), hard_batch(N, INVOLUTIONS + IMPOSTORS), nearly])
    values = involution.eigenvalues(lower_only(a).to(kernel_device), lambda rest: 0 * rest[:, -1])
    assert torch.equal(values[:6].cpu(), torch.linalg.eigvalsh(a[:6]).round())
    assert not values[6:].any()


@pytest.mark.parametrize("kernel_device", [{"gpu": CARDS["L4"], "order": "random"}], indirect=True)
def test_a_stowaway_goes_to_the_general_solver(kernel_device):
    a = generate_input(2, N, 0, seed=4, case="clustered", stowaway=1)
    assert len(solve_and_check(a)) == 1


def test_an_order_too_large_goes_to_the_general_solver(kernel_device):
    a = torch.empty((), device=kernel_device).expand(20, 1025, 1025)
    assert not involution.worth_probing(a)
    assert involution.solve(a, lambda rest: rest) is a


@pytest.mark.parametrize(
    "case", ["clustered", "dense", "mixed", "repeated", "lapack_dense_even_spectrum"]
)
@pytest.mark.parametrize("batch", [4, 45])
def test_only_batches_of_mostly_involutions_are_tried(kernel_device, batch, case):
    probe = involution.Probe(generate_input(batch, 131, 0, seed=1, case=case, stowaway=1))
    assert probe.wait() == probe.answer.item() == (case == "clustered")


@pytest.mark.parametrize("place", ["one eigenvalue", "one entry", "one row", "scale"])
def test_right_however_near_to_an_involution(kernel_device, place):
    a, last = of_ranks(N, [90])[0], torch.eye(N)[-1]
    direction = {
        "one eigenvalue": rotated(last.double()).float(),
        "one entry": last.diag(),
        "one row": (last[:, None] + last) / N**0.5,
        "scale": a,
    }[place]
    batch = (a + torch.logspace(-4, 0, 5)[:, None, None] * direction).to(kernel_device)
    assert 0 < len(solve_and_check(batch)) < len(batch)


def test_small_residuals_that_point_one_way_are_doubtful(kernel_device):
    """They add up in the reconstruction."""
    sketches = 0.3 * torch.randn(4, 416, 32, generator=torch.Generator().manual_seed(0))
    sketches[1, :80] = sketches[1, 0]
    sketches[3, -1] *= 5
    doubtful = torch.zeros(5, dtype=torch.int32, device=kernel_device)
    source = Path(involution.__file__).with_name("list_doubtful.cu")
    kernel = jit.load(source, "list_doubtful", PANELS=13, SHARED_BYTES=0)
    kernel.launch(4, 64, sketches.half().to(kernel_device), doubtful)
    assert doubtful[0] == 2 and sorted(doubtful[1:3].tolist()) == [1, 3]


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e30])
def test_nan_and_overflow_are_passed_on(kernel_device, poison):
    a = of_ranks(N, [84, 85, 86]).to(kernel_device)
    a[1, 7, 3] = poison
    values, _ = involution.solve(a, lambda rest: (torch.zeros_like(rest[:, 0]), rest))
    assert values.sum(dim=-1).tolist() == [242, 0, 238]

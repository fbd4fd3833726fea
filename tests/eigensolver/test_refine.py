"""fp64 by refinement. On the CPU, LAPACK gives the fp32 answers that it starts from."""

import pytest
import torch

from kernelcup.kernels.eigensolver import refine, routing, vendor
from tests.eigensolver.hard_matrices import (
    HARD,
    covariances,
    frobenius_errors,
    index,
    lower_only,
    noise,
    rotated,
    with_phases,
)


def never(a):
    raise AssertionError(f"{len(a)} matrices did not converge")


def hard(n):
    spectra = [10 ** (-20 * index(n) / n), index(n) // 2 + 1e-9 * index(n), 0 * index(n)]
    made = [*(make(n) for make in HARD.values()), *map(rotated, spectra)]
    a = torch.stack([*made, noise(n) * 1e305, noise(n) * 1e-305])
    return a.tril() + a.tril(-1).mT


def test_hard_matrices_converge(kernel_device, monkeypatch):
    monkeypatch.setattr(refine.tiny, "LARGEST_ORDER", 2)  # fewer kernels to compile
    a = hard(45).to(kernel_device)
    values, q = refine.solve(lower_only(a), torch.linalg.eigh, never)
    assert torch.maximum(*frobenius_errors(a, values, q)).max() < 20
    assert (values.diff() >= 0).all()


def test_close_eigenvalues_far_from_zero_converge(kernel_device):
    """The rounding errors of XᵀAX would keep turning their vectors."""
    a = HARD["weakly_coupled_ones"](512)[None].to(kernel_device)
    assert torch.maximum(*frobenius_errors(a, *refine.solve(a, torch.linalg.eigh, never))) < 20


def test_equal_terms_do_not_add_up_their_roundings(kernel_device):
    a = torch.stack([HARD[name](300) for name in ("star_laplacian", "pei")]).to(kernel_device)
    residuals, defects = frobenius_errors(a, *refine.solve(a, torch.linalg.eigh, never))
    assert residuals.max() < 5 and defects.max() < 10


@pytest.mark.parametrize("make", [lambda a: a, with_phases], ids=["real", "complex"])
def test_polishing_mends_a_rough_answer(make):
    a = make(torch.stack([HARD[name](70) for name in ("star_laplacian", "all_ones", "frank")]))
    values, q = torch.linalg.eigh(a)
    rough = values * (1 + 1e-13), q + 1e-14 * noise(70)
    assert torch.minimum(*frobenius_errors(a, *rough)).min() > 100
    values, q = refine.polish(lower_only(a), *rough)
    assert torch.maximum(*frobenius_errors(a, values, q)).max() < 5
    assert (values.diff() >= 0).all()


def test_nan_spoils_only_its_own_matrix(kernel_device):
    a = covariances(4, 20, torch.float64, kernel_device)
    a[0, 5, 2], a[3, 7, 7] = torch.nan, torch.inf
    values, q = refine.solve(a, torch.linalg.eigh, never)
    assert values[::3].isnan().all()
    assert torch.maximum(*frobenius_errors(a[1:3], values[1:3], q[1:3])).max() < 20


def test_a_matrix_that_does_not_converge_goes_to_the_fallback(kernel_device, monkeypatch):
    monkeypatch.setattr(refine, "MAX_STEPS", 2)
    a = torch.stack([index(20).diag(), rotated(10 ** -index(20))]).to(kernel_device)
    given = []
    answer = refine.solve(a, torch.linalg.eigh, lambda a: given.append(a) or vendor.solve(a))
    assert torch.equal(*given, a[1:])
    assert torch.maximum(*frobenius_errors(a, *answer)).max() < 20


@pytest.mark.parametrize(
    ("batch", "n", "is_refined"),
    [(1, 256, False), (1000, 65, False), (1, 512, True), (1000, 128, True)],
)
def test_only_large_work_is_refined(kernel_device, batch, n, is_refined):
    a = torch.empty((), dtype=torch.float64, device=kernel_device).expand(batch, n, n)
    assert routing.choose(a, "high") is (routing.REFINED if is_refined else routing.VENDOR)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [40, 150, 512])
def test_hard_matrices_from_our_own_fp32_answers(n, monkeypatch):
    monkeypatch.setattr(vendor, "solve", never)
    a = hard(n).cuda()
    residuals, defects = frobenius_errors(a, *routing.REFINED.eigh(lower_only(a), "high"))
    assert residuals.max() < 10 and defects.max() < 20

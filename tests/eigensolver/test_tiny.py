"""A thread for each matrix up to n = 8."""

import pytest
import torch

from kernelcup.kernels import eigh
from kernelcup.kernels.eigensolver.small import tiny
from tests.eigensolver.hard_matrices import HARD, covariances, frobenius_errors, lower_only

F32, F64 = torch.float32, torch.float64


@pytest.mark.parametrize(("n", "dtype"), [(1, F32), (2, F64), (3, F32), (7, F64), (8, F32)])
def test_hard_matrices_at_any_scale(kernel_device, n, dtype):
    hard = torch.stack([make(n) for make in HARD.values()])
    hard /= hard.abs().amax((1, 2), keepdim=True).clamp_min(1e-300)
    limits = torch.finfo(dtype)
    a = torch.cat([hard * scale for scale in (1, limits.max / 16, limits.tiny * 16)]).to(dtype)
    a = (a.tril() + a.tril(-1).mT).to(kernel_device)
    values, q = tiny.solve(lower_only(a))
    assert torch.maximum(*frobenius_errors(a, values, q)).max() < 10
    assert (values.diff() >= 0).all()


def test_a_subnormal_matrix_has_the_same_vectors(kernel_device):
    a = torch.tensor([[[4.0, 1, 2], [1, -3, 5], [2, 5, 7]]], device=kernel_device)
    assert torch.equal(tiny.solve(a * 2.0**-100 * 2.0**-45)[1], tiny.solve(a)[1])


def test_nan_spoils_only_its_own_matrix(kernel_device):
    a = covariances(70, 3, device=kernel_device)
    clean = tiny.solve(a)
    a[1, 2, 0], a[68, 1, 1] = torch.nan, -torch.inf
    others = [i for i in range(70) if i not in (1, 68)]
    for got, expected in zip(tiny.solve(a), clean, strict=True):
        assert got[[1, 68]].isnan().all() and torch.equal(got[others], expected[others])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(("batch", "n"), [(1_000_003, 3), (5000, 4), (5000, 5), (100_000, 8)])
def test_large_batches(batch, n, dtype):
    a = covariances(batch, n, dtype, "cuda")
    assert torch.maximum(*frobenius_errors(a, *eigh(a))).max() < 10

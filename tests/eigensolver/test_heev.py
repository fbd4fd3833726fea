"""A CTA for each matrix of order up to 64, in fp64 and the complex types."""

import pytest
import torch

from kernelcup.kernels.eigensolver.small import heev
from tests.eigensolver.hard_matrices import (
    HARD,
    covariances,
    frobenius_errors,
    lower_only,
    with_phases,
)

CASES = [(1, torch.complex64), (2, torch.complex128), (24, torch.float64), (32, torch.complex128)]
CASES += [(33, torch.float64), (64, torch.complex64)]


@pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
@pytest.mark.parametrize(("n", "dtype"), CASES, ids=str)
def test_hard_matrices(kernel_device, n, dtype):
    a = torch.stack([make(n) for make in HARD.values()])
    a = (with_phases(a) if dtype.is_complex else a.tril() + a.tril(-1).mT).to(kernel_device, dtype)
    values, q = heev.solve(lower_only(a))
    assert torch.maximum(*frobenius_errors(a, values, q)).max() < 20
    assert (values.diff() >= 0).all()


@pytest.mark.parametrize(("dtype", "power"), [(torch.float64, 1000), (torch.complex64, 100)])
def test_scale_and_nan_touch_only_their_own_matrix(kernel_device, dtype, power):
    scales = torch.tensor([1, 2.0**-power, 2.0**power, 0, 1, 1], dtype=dtype.to_real())
    a = (covariances(1, 20, dtype) * scales[:, None, None]).to(kernel_device)
    a[4, 19, 3], a[5, 7, 7] = torch.nan, torch.inf
    values, q = (x.cpu() for x in heev.solve(a))
    assert torch.equal(values[:4], values[0] * scales[:4, None])
    assert torch.equal(q[:3], q[0].expand(3, -1, -1))
    assert values[4:].isnan().all()
    torch.testing.assert_close(heev.eigenvalues(a).cpu(), values, equal_nan=True)

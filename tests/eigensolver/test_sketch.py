"""The estimate and the measurement of residuals, against fp64."""

import pytest
import torch
from torch.nn.functional import pad

from kernelcup.kernels.eigensolver import sketch
from problems.eigh.reference import measure
from tests.eigensolver.hard_matrices import lower_only

ORDERS = [40, 101, 300, pytest.param(1030, marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def _fixed_probes(monkeypatch):
    monkeypatch.setattr(sketch, "SEED", 1)


def answers(n, device):
    """A right answer, a huge and a tiny matrix with wrong ones, a zero matrix, and a NaN in Q."""
    generator = torch.Generator().manual_seed(0)
    magnitudes = torch.tensor([1, 2.0**60, 2.0**-60, 0, 1])
    a = torch.randn(5, n, n, generator=generator)
    a = a + a.mT
    values, q = torch.linalg.eigh(a)
    a, values = a * magnitudes[:, None, None], values * magnitudes[:, None]
    q[1, :, -1] += 0.01 * torch.randn(n, generator=generator)
    a[2, -1] += 0.1 * magnitudes[2]  # This shows most in the reconstruction.
    a[2, :, -1] = a[2, -1].clone()
    q[4, 3, 5] = torch.nan
    rows = pad(q.mT, (0, -n % 32, 0, -n % 32)).contiguous()
    scales = 1 / magnitudes.where(magnitudes > 0, 1)
    a, scales, values, rows = (x.to(device) for x in (a, scales, values, rows))
    sketched = sketch.allocate(a, scales)
    sketch.fill(sketched, lower_only(a))
    return sketched, a, values, rows[:, :n, :n].mT


@pytest.mark.parametrize("n", ORDERS)
def test_estimates_are_within_half_of_the_residual(kernel_device, n):
    sketched, a, values, q = answers(n, kernel_device)

    def flagged(limit):
        flags = a.new_zeros(len(a), dtype=torch.bool)
        sketch.flag_large_residuals(sketch.check(sketched, values, limit, flags), q)
        return flags.tolist()

    assert flagged(2e-3) == [False, True, True, False, True]
    lengths = (a.double() @ q.double() - q * values[:, None]).norm(dim=1).amax(1)
    bounds = n**0.5 * lengths / torch.linalg.matrix_norm(a.double(), 1)
    for i in (1, 2):
        assert flagged(0.5 * bounds[i].item())[i] and not flagged(1.5 * bounds[i].item())[i]


@pytest.mark.parametrize("n", ORDERS)
def test_measurements_are_the_gates_own(kernel_device, n):
    sketched, a, values, q = answers(n, kernel_device)
    chosen = torch.tensor([4, 4, 3, 2, 1], dtype=torch.int32, device=kernel_device)

    def flagged(limit, reconstruction):
        flags = a.new_zeros(len(a), dtype=torch.bool)
        answer = (lower_only(a), values, q)
        sketch.flag_failures(sketched, answer, chosen, limit, flags, reconstruction)
        return flags.tolist()

    assert flagged(0.0, True) == [False, True, True, False, True]
    (residuals, reconstructions, *_), (norms, *_) = measure(a, q, values)
    for both, errors in enumerate((residuals, residuals.maximum(reconstructions / 2))):
        for i in (1, 2):
            limit = (errors / norms)[i].item()
            assert flagged(0.99 * limit, both)[i] and not flagged(1.01 * limit, both)[i]

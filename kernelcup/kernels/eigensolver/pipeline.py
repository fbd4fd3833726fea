"""The general eigensolver: tridiagonalise, divide and conquer, and transform back.

"high" works in fp32 and split precision. "fast" stores the matrix and the vectors in fp16, measures
the residual of each matrix for which that may be too rough, and solves the failures again.
"""

from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import back, cusolver, tridiagonal
from kernelcup.kernels.eigensolver.conquer import solve_tridiagonal
from kernelcup.kernels.eigensolver.replay import replayed

# The gates narrow with n, and below this fp16 fails them too often to be worth a try.
LEAST_HALF = 257
# The eigen-residual that "fast" accepts, in units of n·2⁻²³·‖A‖₁. The gate is 200.
ACCEPTED_UNITS = 170
# No matrix is known whose residual exceeds half of this times √n·‖A‖₂ (benchmarks/eigh_errors.py).
ERROR_BOUND = 2e-3

_UNSCALE = Path(__file__).with_name("unscale.cu")


def supports(a: Tensor, precision: str) -> bool:
    """Whether `solve` takes this [batch, n, n] on its device."""
    largest = tridiagonal.LARGEST_HALF if precision == "fast" else tridiagonal.LARGEST_SINGLE
    return (
        jit.can_launch(a.device)
        and jit.device_limits(a.device).capability == (9, 0)
        and 32 < a.shape[-1] <= largest
    )


def solve(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`, which is left as it was."""
    n = a.shape[-1]
    # A graph that is being captured can't wait for the verdicts.
    capturing = a.is_cuda and torch.cuda.is_current_stream_capturing()
    if precision == "high" or n < LEAST_HALF or (capturing and supports(a, "high")):
        values, vectors = replayed(in_single, a)
        return values, vectors
    values, vectors, residuals = replayed(in_half, a)
    failed = (residuals.cpu().numpy() > ACCEPTED_UNITS * n * 2.0**-23).nonzero()[0].tolist()
    if failed:
        again = in_single if supports(a, "high") else cusolver.xsyev_batched
        values[failed], vectors[failed] = again(a[failed])
    return values, vectors


def in_single(a: Tensor) -> tuple[Tensor, Tensor]:
    return _finish(a, tridiagonal.reduce_in_single(a), "high", None)


def in_half(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L, Q, and ‖AQ − QL‖₁/‖A‖₁ for each matrix, or 0 where the error bound makes it safe."""
    reduction = tridiagonal.reduce_in_half(a)
    doubtful = a.new_empty(len(a), dtype=torch.bool)
    values, vectors = _finish(a, reduction, "fast", doubtful)
    return values, vectors, back.relative_residuals(a, reduction.scales, values, vectors, doubtful)


def _finish(
    a: Tensor, reduction: tridiagonal.Reduction, precision: str, doubtful: Tensor | None
) -> tuple[Tensor, Tensor]:
    batch, n, _ = a.shape
    diagonal, offdiagonal, reflectors, taus, scales = reduction
    folded = back.fold(reflectors, taus)
    values, vectors = solve_tridiagonal(diagonal[:, :n], offdiagonal[:, :n], precision)
    safe_ratio = ACCEPTED_UNITS * n * 2.0**-23 / (ERROR_BOUND * n**0.5)
    unscale = jit.load(_UNSCALE, "unscale")
    unscale.launch(batch, 96, a, scales, values, values.stride(0), n, safe_ratio, doubtful)
    return values, back.back_transform(reflectors, folded, vectors)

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
# In fp16, ‖AQ − QL‖₁ ≤ √n·(BY_LARGEST·max|L| + BY_MEAN·mean(L²)/max|L|). This is a fit, not a
# theorem: benchmarks/eigh_errors.py checks that no known matrix comes near it.
BY_LARGEST, BY_MEAN = 1e-3, 3e-3
# Residuals in units of n·2⁻²³·‖A‖₁, of which the gate allows 200. A matrix whose bound is above the
# first is measured. The measurement rounds A as the solver did, so the second leaves more room.
UNMEASURED_UNITS, MEASURED_UNITS = 170, 130

_SMALL_BYTES = 10 << 20
_UNSCALE = Path(__file__).with_name("unscale.cu")


def supports(a: Tensor, precision: str) -> bool:
    """Whether `solve` takes this [batch, n, n] on its device, now."""
    if not jit.can_launch(a.device) or jit.device_limits(a.device).capability != (9, 0):
        return False
    in_fp16 = precision == "fast" and not _capturing(a)
    return 32 < a.shape[-1] <= (tridiagonal.LARGEST_HALF if in_fp16 else tridiagonal.LARGEST_SINGLE)


def solve(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`, which is left as it was."""
    n = a.shape[-1]
    if precision == "high":
        return in_single(a, "high")
    if n < LEAST_HALF or _capturing(a):
        return in_single(a, "medium")
    values, vectors, residuals = in_half(a)
    if residuals is None:
        return values, vectors
    failed = (residuals.cpu().numpy() > MEASURED_UNITS * _unit(n)).nonzero()[0].tolist()
    step = -(-len(a) // 2)  # Half a batch at a time, to keep the scratch memory's bound.
    for start in range(0, len(failed), step):
        part = failed[start : start + step]
        again = a[part]
        values[part], vectors[part] = (
            in_single(again, "medium") if supports(a, "high") else cusolver.xsyev_batched(again)
        )
    return values, vectors


def in_single(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    """L and Q with fp32 storage. `precision` is the tridiagonal solver's."""
    batch, n, _ = a.shape
    # Scratch is about five padded matrices each, so a batch that padding swells goes in parts.
    padded_bytes = 4 * (n + -n % tridiagonal.PADDING) ** 2
    if batch * padded_bytes <= max(_SMALL_BYTES, 1.1 * a.nbytes):
        values, vectors = replayed(_single_phases, a, precision)
        return values, vectors
    step = max(_SMALL_BYTES, a.nbytes * 3 // 4) // padded_bytes
    values, vectors = a.new_empty(batch, n), torch.empty_like(a).mT
    for start in range(0, batch, step):
        part = slice(start, start + step)
        values[part], vectors[part] = _single_phases(a[part], precision)
    return values, vectors


def in_half(a: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """L and Q with fp16 storage, and ‖AQ − QL‖₁/‖A‖₁: 0 for a safe matrix, or None if all are."""
    values, vectors, scales, doubtful = replayed(_half_phases, a)
    if not doubtful.cpu().numpy().any():
        return values, vectors, None
    return values, vectors, back.relative_residuals(a, scales, values, vectors, doubtful)


def _single_phases(a: Tensor, precision: str) -> tuple[Tensor, ...]:
    return _finish(a, tridiagonal.reduce_in_single(a), precision, None)


def _half_phases(a: Tensor) -> tuple[Tensor, ...]:
    reduction = tridiagonal.reduce_in_half(a)
    doubtful = a.new_empty(len(a), dtype=torch.bool)
    return *_finish(a, reduction, "fast", doubtful), reduction.scales, doubtful


def _finish(
    a: Tensor, reduction: tridiagonal.Reduction, precision: str, doubtful: Tensor | None
) -> tuple[Tensor, Tensor]:
    batch, n, _ = a.shape
    diagonal, offdiagonal, reflectors, taus, scales = reduction
    with back.folding(reflectors, taus) as folded:
        values, vectors = solve_tridiagonal(diagonal[:, :n], offdiagonal[:, :n], precision)
        per_error = n**0.5 / (UNMEASURED_UNITS * _unit(n))
        bound = (BY_LARGEST * per_error, BY_MEAN * per_error)
        unscale = jit.load(_UNSCALE, "unscale")
        unscale.launch(batch, 96, a, scales, values, values.stride(0), n, *bound, doubtful)
    return values, back.back_transform(reflectors, folded, vectors)


def _capturing(a: Tensor) -> bool:
    """A graph that is being captured can't wait for a verdict on fp16."""
    return a.is_cuda and torch.cuda.is_current_stream_capturing()


def _unit(n: int) -> float:
    return n * 2.0**-23

"""The general eigensolver: tridiagonalise, divide and conquer, and transform back.

"high" works in fp32 and split precision. "fast" stores the matrix and the vectors in fp16, measures
the residual of each matrix for which that may be too rough, and solves the failures again.
"""

import functools
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import back, conquer, cusolver, replay, tridiagonal
from kernelcup.kernels.eigensolver.verdicts import Verdicts, which

# The gates narrow with n, and below this fp16 fails them too often to be worth a try.
LEAST_HALF = 257
# In fp16, ‖AQ − QL‖₁ ≤ √n·(BY_LARGEST·max|L| + BY_MEAN·mean(L²)/max|L|). This is a fit, not a
# theorem: benchmarks/eigh_errors.py checks that no known matrix comes near it.
BY_LARGEST, BY_MEAN = 1e-3, 3.5e-3
# Residuals in units of n·2⁻²³·‖A‖₁, of which the gate allows 200. A matrix whose bound is above the
# first is measured. The measurement rounds A as the solver did, so the second leaves more room.
UNMEASURED_UNITS, MEASURED_UNITS = 170, 130

# Scratch memory stays under this many inputs, plus this many bytes.
SCRATCH_INPUTS, SCRATCH_BYTES = 6, 64_000_000

_UNSCALE, _UNSCALE_THREADS = Path(__file__).with_name("unscale.cu"), 384

HeadStart = tridiagonal.Begun | None


def supports(a: Tensor, precision: str) -> bool:
    """Whether `solve` takes this [batch, n, n] on its device, now."""
    device, n = a.device, a.shape[-1]
    if n <= 32 or not jit.can_launch(device) or jit.device_limits(device).capability != (9, 0):
        return False
    if n <= tridiagonal.largest_single(device):
        return True
    return n <= tridiagonal.LARGEST_HALF and precision == "fast" and not _capturing(a)


def head_start(a: Tensor, unless: Tensor) -> HeadStart:
    """Starts `solve(a, "fast")`. If the flag `unless` is set on the device, drop the result."""
    goes_in_half = a.shape[-1] >= LEAST_HALF and not _capturing(a) and supports(a, "fast")
    return tridiagonal.begin(a, unless) if goes_in_half else None


def solve(a: Tensor, precision: str, head: HeadStart = None) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`, which is left as it was."""
    n = a.shape[-1]
    if precision == "high":
        return in_single(a, "high")
    if n < LEAST_HALF or _capturing(a):
        return in_single(a, "medium")
    values, vectors, residuals = in_half(a, head)
    if residuals is None:
        return values, vectors
    failed = which(residuals > MEASURED_UNITS * _unit(n))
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
    room = SCRATCH_INPUTS * a.nbytes + SCRATCH_BYTES
    if _single_scratch(a) <= room or len(a) == 1:
        finish = functools.partial(_finish_single, a)
        return replay.replayed(_single_phases, a, precision, finish=finish)
    # Padding swells this batch, so it goes in equal parts, which one graph can serve.
    values, vectors = a.new_empty(a.shape[:2]), torch.empty_like(a).mT
    room -= values.nbytes + vectors.nbytes
    steps = (-(-len(a) // parts) for parts in range(2, len(a)))
    step = next((step for step in steps if _single_scratch(a[:step]) <= room), 1)
    for start in range(0, len(a), step):
        part = slice(min(start, len(a) - step), start + step)
        deliver = functools.partial(_finish_part, a[part], values[part], vectors[part])
        replay.replayed(_single_phases, a[part], precision, finish=deliver)
    return values, vectors


def in_half(a: Tensor, head: HeadStart = None) -> tuple[Tensor, Tensor, Tensor | None]:
    """L and Q with fp16 storage, and ‖AQ − QL‖₁/‖A‖₁: 0 for a safe matrix, or None if all are."""
    finish = functools.partial(_finish_half, a)
    if head:
        return finish(*_rest_of_half_phases(head, a.shape[-1]))
    return replay.replayed(_half_phases, a, finish=finish)


def _single_scratch(a: Tensor) -> int:
    """Bytes: four padded matrices each, the tree's rows, and a graph's copies in and out."""
    batch, n, _ = a.shape
    padded = n + -n % tridiagonal.PADDING
    return batch * padded * (16 * padded + 512) + 2 * a.nbytes * replay.suits(a)


def _finish_single(a: Tensor, scales: Tensor, scaled: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    return _unscaled(a, scales, scaled, None), q.clone() if replay.suits(a) else q


def _finish_part(
    a: Tensor, values: Tensor, vectors: Tensor, scales: Tensor, scaled: Tensor, q: Tensor
) -> None:
    values.copy_(_unscaled(a, scales, scaled, None))
    vectors.copy_(q)


def _single_phases(a: Tensor, precision: str) -> tuple[Tensor, ...]:
    reduction = tridiagonal.reduce_in_single(a)
    folder = back.Folder(reduction.reflectors, reduction.taus)
    solver = _solver(reduction, a.shape[-1], precision)
    scales, values, *factors = _conquer(reduction, folder, solver)
    return scales, values, back.back_transform(*factors)


def _half_phases(a: Tensor) -> tuple[Tensor, ...]:
    return _rest_of_half_phases(tridiagonal.begin(a), a.shape[-1])


def _rest_of_half_phases(begun: tridiagonal.Begun, n: int) -> tuple[Tensor, ...]:
    """A matrix an SM leaves some SMs idle in the last wave. They go on with what is finished."""
    reduction, sm_count = begun.reduction, jit.device_limits(begun.packed.device).sm_count
    batch, padded = reduction.taus.shape
    if earlier := (batch - 1) // sm_count * sm_count:
        tridiagonal.finish(begun, slice(earlier))
    folder = back.Folder(reduction.reflectors, reduction.taus)
    with folder.beside(earlier, padded) if earlier else folder.beside(batch, begun.columns):
        tridiagonal.finish(begun, slice(earlier, None))
    solver = _solver(reduction, n, "fast", known=0 if earlier else begun.columns)
    if solver.early_rows:
        with torch.cuda.stream(folder.stream):
            solver.begin()
        folder.wait()
    return _conquer(reduction, folder, solver)


def _solver(
    reduction: tridiagonal.Reduction, n: int, precision: str, known: int = 0
) -> conquer.Solver:
    return conquer.Solver(reduction.diagonal[:, :n], reduction.offdiagonal[:, :n], precision, known)


def _conquer(
    reduction: tridiagonal.Reduction, folder: back.Folder, solver: conquer.Solver
) -> tuple[Tensor, ...]:
    """The scales, the scaled eigenvalues, and the arguments of `back_transform`."""
    with folder.beside(*reduction.taus.shape):
        values, vectors = solver.finish()
    return reduction.scales, values, reduction.reflectors, folder.result(), vectors


def _finish_half(
    a: Tensor, scales: Tensor, scaled_values: Tensor, *factors: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    doubtful = Verdicts(a)
    values = _unscaled(a, scales, scaled_values, doubtful.flags)
    doubtful.expect()
    vectors = back.back_transform(*factors)
    if not np.count_nonzero(doubtful.read()):
        return values, vectors, None
    wanted = doubtful.flags.to(a.device, non_blocking=True)
    return values, vectors, back.relative_residuals(a, scales, values, vectors, wanted)


def _unscaled(a: Tensor, scales: Tensor, scaled_values: Tensor, doubtful: Tensor | None) -> Tensor:
    batch, n = scaled_values.shape
    values = torch.empty_like(scaled_values)
    per_error = n**0.5 / (UNMEASURED_UNITS * _unit(n))
    bound = (BY_LARGEST * per_error, BY_MEAN * per_error)
    jit.load(_UNSCALE, "unscale").launch(
        batch, _UNSCALE_THREADS, a, scales, scaled_values, values, n, *bound, doubtful
    )
    return values


def _capturing(a: Tensor) -> bool:
    """A graph that is being captured can't wait for a verdict on fp16."""
    return a.is_cuda and torch.cuda.is_current_stream_capturing()


def _unit(n: int) -> float:
    return n * 2.0**-23

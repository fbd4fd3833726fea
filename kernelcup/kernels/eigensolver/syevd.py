"""The general eigensolver, as LAPACK's syevd: sytrd, stedc and ormtr.

"high" works in fp32 and split precision. "fast" stores the matrix and the vectors in fp16, measures
the residual of each matrix for which that may be too rough, and solves the failures again.
"""

import functools
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import cusolver, graphs, ormtr, stedc, sytrd
from kernelcup.kernels.eigensolver.pinned_flags import PinnedFlags, which
from kernelcup.kernels.eigensolver.precision import FP16, FP32, FP32_FP64, PhasePrecision
from kernelcup.kernels.eigensolver.residual import relative_residuals
from kernelcup.kernels.eigensolver.sytrd import f16, f32

# The gates narrow with n, and below this fp16 fails them too often to be worth a try.
LEAST_FP16_ORDER = 257
# In fp16, ‖AQ − QL‖₁ ≤ √n·(BY_LARGEST·max|L| + BY_MEAN·mean(L²)/max|L|). This is a fit, not a
# theorem: benchmarks/eigh_errors.py checks that no known matrix comes near it.
BY_LARGEST, BY_MEAN = 1e-3, 3.5e-3
# Residuals in units of n·2⁻²³·‖A‖₁, of which the gate allows 200. A matrix whose bound is above the
# first is measured. The measurement rounds A as the solver did, so the second leaves more room.
UNMEASURED_UNITS, MEASURED_UNITS = 170, 130

# Scratch memory stays under this many inputs, plus this many bytes.
SCRATCH_INPUTS, SCRATCH_BYTES = 6, 64_000_000

_UNSCALE, _UNSCALE_THREADS = Path(__file__).with_name("unscale.cu"), 384

Speculation = f16.PartialReduction | None


def supports(a: Tensor, precision: str) -> bool:
    """Whether `solve` takes this [batch, n, n] on its device, now."""
    device, n = a.device, a.shape[-1]
    if n <= 32 or not jit.can_launch(device) or not (gpu := jit.current_gpu(device)).arch.wgmma:
        return False
    if n <= f32.largest_order(gpu):
        return True
    return n <= f16.LARGEST_ORDER and precision == "fast" and not _capturing(a)


def speculative_start(a: Tensor, cancelled: Tensor) -> Speculation:
    """Starts `solve(a, "fast")`. If the flag `cancelled` is set on the device, drop the result."""
    goes_in_fp16 = a.shape[-1] >= LEAST_FP16_ORDER and not _capturing(a) and supports(a, "fast")
    return f16.begin(a, cancelled) if goes_in_fp16 else None


def solve(a: Tensor, precision: str, started: Speculation = None) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`, which is left as it was."""
    n = a.shape[-1]
    if precision == "high":
        return in_fp32(a, FP32_FP64)
    if n < LEAST_FP16_ORDER or _capturing(a):
        return in_fp32(a, FP32)
    values, vectors, residuals = in_fp16(a, started)
    if residuals is None:
        return values, vectors
    failed = which(residuals > MEASURED_UNITS * _unit(n))
    step = -(-len(a) // 2)  # Half a batch at a time, to keep the scratch memory's bound.
    for start in range(0, len(failed), step):
        part = failed[start : start + step]
        again = a[part]
        values[part], vectors[part] = (
            in_fp32(again, FP32) if supports(a, "high") else cusolver.xsyev_batched(again)
        )
    return values, vectors


def in_fp32(a: Tensor, precision: PhasePrecision) -> tuple[Tensor, Tensor]:
    """L and Q with fp32 storage."""
    room = SCRATCH_INPUTS * a.nbytes + SCRATCH_BYTES
    if _fp32_scratch(a) <= room or len(a) == 1:
        finish = functools.partial(_finish_fp32, a)
        return graphs.replayed(_fp32_phases, a, precision, finish=finish)
    # Padding swells this batch, so it goes in equal parts, which one graph can serve.
    values, vectors = a.new_empty(a.shape[:2]), torch.empty_like(a).mT
    room -= values.nbytes + vectors.nbytes
    steps = (-(-len(a) // parts) for parts in range(2, len(a)))
    step = next((step for step in steps if _fp32_scratch(a[:step]) <= room), 1)
    for start in range(0, len(a), step):
        part = slice(min(start, len(a) - step), start + step)
        deliver = functools.partial(_finish_part, a[part], values[part], vectors[part])
        graphs.replayed(_fp32_phases, a[part], precision, finish=deliver)
    return values, vectors


def in_fp16(a: Tensor, started: Speculation = None) -> tuple[Tensor, Tensor, Tensor | None]:
    """L and Q with fp16 storage, and ‖AQ − QL‖₁/‖A‖₁: 0 for a safe matrix, or None if all are."""
    finish = functools.partial(_finish_fp16, a)
    if started:
        return finish(*_rest_of_fp16_phases(started, a.shape[-1]))
    return graphs.replayed(_fp16_phases, a, finish=finish)


def _fp32_scratch(a: Tensor) -> int:
    """Bytes: four padded matrices each, the tree's rows, and a graph's copies in and out."""
    batch, n, _ = a.shape
    padded = sytrd.padded_order(n)
    return batch * padded * (16 * padded + 512) + 2 * a.nbytes * graphs.suits(a)


def _finish_fp32(a: Tensor, scales: Tensor, scaled: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    return _unscaled(a, scales, scaled, None), q.clone() if graphs.suits(a) else q


def _finish_part(
    a: Tensor, values: Tensor, vectors: Tensor, scales: Tensor, scaled: Tensor, q: Tensor
) -> None:
    values.copy_(_unscaled(a, scales, scaled, None))
    vectors.copy_(q)


def _fp32_phases(a: Tensor, precision: PhasePrecision) -> tuple[Tensor, ...]:
    reduction = f32.reduce(a)
    larft = ormtr.AsyncLarft(reduction.reflectors, reduction.taus)
    solver = _solver(reduction, a.shape[-1], precision)
    scales, values, *factors = _stedc(reduction, larft, solver)
    return scales, values, ormtr.apply(*factors)


def _fp16_phases(a: Tensor) -> tuple[Tensor, ...]:
    return _rest_of_fp16_phases(f16.begin(a), a.shape[-1])


def _rest_of_fp16_phases(partial: f16.PartialReduction, n: int) -> tuple[Tensor, ...]:
    """A matrix for each SM leaves some SMs idle in the last wave. larft runs on those."""
    reduction, sm_count = partial.reduction, jit.current_gpu().sm_count
    batch, padded = reduction.taus.shape
    if earlier := (batch - 1) // sm_count * sm_count:
        f16.finish(partial, slice(earlier))
    larft = ormtr.AsyncLarft(reduction.reflectors, reduction.taus)
    with larft.beside(earlier, padded) if earlier else larft.beside(batch, partial.columns):
        f16.finish(partial, slice(earlier, None))
    solver = _solver(reduction, n, FP16, known=0 if earlier else partial.columns)
    if solver.early_rows:
        with torch.cuda.stream(larft.stream):
            solver.begin()
        larft.wait()
    return _stedc(reduction, larft, solver)


def _solver(
    reduction: sytrd.Reduction, n: int, precision: PhasePrecision, known: int = 0
) -> stedc.Solver:
    return stedc.Solver(reduction.diagonal[:, :n], reduction.offdiagonal[:, :n], precision, known)


def _stedc(
    reduction: sytrd.Reduction, larft: ormtr.AsyncLarft, solver: stedc.Solver
) -> tuple[Tensor, ...]:
    """The scales, the scaled eigenvalues, and the arguments of `ormtr.apply`."""
    with larft.beside(*reduction.taus.shape):
        values, vectors = solver.finish()
    return reduction.scales, values, reduction.reflectors, larft.result(), vectors


def _finish_fp16(
    a: Tensor, scales: Tensor, scaled_values: Tensor, *factors: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    doubtful = PinnedFlags(a)
    values = _unscaled(a, scales, scaled_values, doubtful.flags)
    doubtful.record()
    vectors = ormtr.apply(*factors)
    if not np.count_nonzero(doubtful.read()):
        return values, vectors, None
    wanted = doubtful.flags.to(a.device, non_blocking=True)
    return values, vectors, relative_residuals(a, scales, values, vectors, wanted)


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
    """A graph that is being captured can't wait for the host to check an fp16 result."""
    return a.is_cuda and torch.cuda.is_current_stream_capturing()


def _unit(n: int) -> float:
    return n * 2.0**-23

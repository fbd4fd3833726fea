"""The general eigensolver, as LAPACK's syevd: sytrd, stedc and ormtr.

"high" works in fp32 and split precision. "fast" stores the matrix and the vectors in fp16. It
estimates every residual, measures those that seem large, and solves the failures again. A few large
matrices go to two_stage/ in either precision.
"""

import functools
from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.eigensolver import launches, ormtr, sketch, stedc, stevx, sytrd, two_stage
from kernelcup.kernels.eigensolver.pinned_flags import PinnedFlags
from kernelcup.kernels.eigensolver.precision import FP16, FP32, FP32_FP64, PhasePrecision
from kernelcup.kernels.eigensolver.stedc import laed3
from kernelcup.kernels.eigensolver.sytrd import f16, f32

# The gates narrow with n, and below this fp16 fails them too often to be worth a try.
LEAST_FP16_ORDER = 257
# Residuals in units of n·2⁻²³·‖A‖₁, of which the gate allows 200. A matrix whose estimate is above
# the first is measured: by χ² with 32 degrees, one just over the gate slips through once in 200,000
# times. A matrix that measures above the second is solved again.
UNMEASURED_UNITS, MEASURED_UNITS = 100, 130
# The reduction may drop a trailing matrix that is provably under this, of the reconstruction's 400.
# The units stop growing at this order: beyond it they would lose much accuracy for a few columns.
DEFLATED_UNITS, LARGEST_DEFLATED_ORDER = 180, 1024

# Scratch memory stays under this many inputs, plus this many bytes.
SCRATCH_INPUTS, SCRATCH_BYTES = 6, 64_000_000

_UNSCALE, _UNSCALE_THREADS = Path(__file__).with_name("unscale.cu"), 256

Speculation = f16.PartialReduction | None


def supports(a: Tensor) -> bool:
    """Whether `solve` takes this [batch, n, n] on the current stream."""
    if a.shape[-1] <= 32 or not jit.can_launch(a.device):
        return False
    gpu = jit.current_gpu(a.device)
    return gpu.arch.mma and a.shape[-1] <= _largest_order(gpu)


def speculative_start(a: Tensor, cancelled: Tensor) -> Speculation:
    """Starts `solve(a, "fast")`. If the flag `cancelled` is set on the device, drop the result."""
    return _begin(a, cancelled) if supports(a) and _suits_fp16(a) and not capturing(a) else None


def solve(a: Tensor, precision: str, started: Speculation = None) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`, which is left as it was."""
    if precision == "high":
        return in_fp32(a, FP32_FP64)
    if stevx.beats_stedc(a):
        return stevx.solve(a)
    if not _suits_fp16(a) or capturing(a):
        return in_fp32(a, FP32)
    values, vectors, _, failed = in_fp16(a, started)
    if not failed:
        return values, vectors
    step = -(-len(a) // 2)  # Half a batch at a time, to keep the scratch memory's bound.
    for start in range(0, len(failed), step):
        part = failed[start : start + step]
        values[part], vectors[part] = in_fp32(a[part], FP32)
    return values, vectors


def eigenvalues(a: Tensor, precision: str) -> Tensor:
    """`solve`'s L alone. It needs no check in fp16, since its error lacks the residual's √n."""
    if precision == "fast" and stevx.supports(a):
        return stevx.eigenvalues(a)
    phases = FP32_FP64 if precision == "high" else FP16 if _suits_fp16(a) else FP32
    if phases is not FP16 and two_stage.beats_fp32(a):
        return _unscaled(*two_stage.eigenvalues(a, phases))
    return launches.replayed(_eigenvalue_phases, a, phases)[0]


def in_fp32(a: Tensor, precision: PhasePrecision, crowded: bool = False) -> tuple[Tensor, Tensor]:
    """L and Q with fp32 storage. If `crowded`, it leaves all the SMs it can to other streams."""
    if two_stage.beats_fp32(a, crowded):
        scales, values, vectors = two_stage.solve(a, precision, capturing(a), crowded)
        return _unscaled(scales, values), vectors
    room = SCRATCH_INPUTS * a.nbytes + SCRATCH_BYTES
    if _fp32_scratch(a) <= room or len(a) == 1:
        values, vectors = launches.replayed(_fp32_phases, a, precision, crowded)
        return values, vectors
    # Padding swells this batch, so it goes in parts.
    values, vectors = a.new_empty(a.shape[:2]), torch.empty_like(a).mT
    room -= values.nbytes + vectors.nbytes
    steps = (-(-len(a) // parts) for parts in range(2, len(a)))
    step = next((step for step in steps if _fp32_scratch(a[:step]) <= room), 1)
    for start in range(0, len(a), step):
        part = slice(start, start + step)
        values[part], vectors[part] = launches.replayed(_fp32_phases, a[part], precision, crowded)
    return values, vectors


def in_fp16(a: Tensor, started: Speculation = None) -> tuple[Tensor, Tensor, list[int], list[int]]:
    """L and Q with fp16 storage, the matrices that were measured, and those that then failed."""
    values, reflectors, u, z, *of_a = (
        _rest_of_fp16_phases(started, a) if started else launches.replayed(_fp16_phases, a)
    )
    sketched, flags, unit = sketch.Sketch(*of_a), PinnedFlags(a), a.shape[-1] * 2.0**-23
    check = sketch.check(sketched, values, UNMEASURED_UNITS * unit, flags.flags)
    vectors = ormtr.apply(reflectors, u, z, check=check)
    del reflectors, u, z
    # The card idles from the wait to the next launch, so that is prepared now.
    chosen = torch.empty(1 + len(a), dtype=torch.int32, device="cpu", pin_memory=a.is_cuda)
    places, failures = chosen.numpy(), PinnedFlags(a)
    if not (doubtful := flags.wait()):
        return values, vectors, [], []
    places[: 1 + len(doubtful)] = len(doubtful), *doubtful
    answer = a, values, vectors
    sketch.flag_failures(sketched, answer, chosen, MEASURED_UNITS * unit, failures.flags)
    return values, vectors, doubtful, failures.wait()


def capturing(a: Tensor) -> bool:
    """A graph that the caller is capturing can't wait for the host to check a result."""
    return a.is_cuda and torch.cuda.is_current_stream_capturing()


@functools.cache
def _largest_order(gpu: Gpu) -> int:
    return min(f32.largest_order(gpu), 2 * laed3.largest_half(gpu))


def _suits_fp16(a: Tensor) -> bool:
    n = a.shape[-1]
    return n >= LEAST_FP16_ORDER and f16.holds(n) and not two_stage.beats_fp16(a)


def _fp32_scratch(a: Tensor) -> int:
    """Bytes: four padded matrices each, the tree's rows, and what a replay frees late."""
    batch, n, _ = a.shape
    padded = sytrd.padded_order(n)
    return batch * padded * (16 * padded + 512) + 2 * a.nbytes * launches.suits(a)


def _eigenvalue_phases(a: Tensor, precision: PhasePrecision) -> tuple[Tensor, ...]:
    reduction, n = f16.reduce(a) if precision is FP16 else f32.reduce(a), a.shape[-1]
    values = stedc.eigenvalues(reduction.diagonal[:, :n], reduction.offdiagonal[:, :n], precision)
    return (_unscaled(reduction.scales, values),)


def _fp32_phases(a: Tensor, precision: PhasePrecision, crowded: bool) -> tuple[Tensor, ...]:
    reduction = f32.reduce(a, crowded)
    larft = ormtr.AsyncLarft(reduction.reflectors, reduction.taus, crowded)
    solver = _solver(reduction, a.shape[-1], precision)
    scales, values, *factors = _stedc(reduction, larft, solver)
    return _unscaled(scales, values), ormtr.apply(*factors, normalize=precision.normalizes)


def _begin(a: Tensor, cancelled: Tensor | None = None) -> f16.PartialReduction:
    unit = min(a.shape[-1], LARGEST_DEFLATED_ORDER) * 2.0**-23
    return f16.begin(a, cancelled, tolerance=DEFLATED_UNITS * unit)


def _fp16_phases(a: Tensor) -> tuple[Tensor, ...]:
    return _rest_of_fp16_phases(_begin(a), a)


def _rest_of_fp16_phases(partial: f16.PartialReduction, a: Tensor) -> tuple[Tensor, ...]:
    """A matrix for each SM leaves some SMs idle in the last wave. Side work runs on those."""
    reduction, earlier = partial.reduction, partial.earlier
    batch, padded = reduction.taus.shape
    larft = ormtr.AsyncLarft(reduction.reflectors, reduction.taus)
    sketched = sketch.allocate(a, reduction.scales)
    if not launches.suits(a):  # A replay allocates everything before it forks, so it forks late.
        larft.stream.fork()
    done = (earlier, padded - partial.tail) if earlier else (batch, partial.columns)
    with larft.beside(*done):
        f16.last_wave(partial)
    if partial.tail:
        larft.stream.fork()  # The sketch fills in beside the tail.
    f16.finish(partial)
    solver = _solver(reduction, a.shape[-1], FP16, known=0 if earlier else partial.columns)
    if solver.early_rows:
        with larft.stream.current():
            solver.begin()
        larft.stream.join()
    if launches.suits(a):
        larft.stream.fork()
    with larft.stream.current():
        sketch.fill(sketched, a)
    scales, values, *factors = _stedc(reduction, larft, solver)
    return _unscaled(scales, values), *factors, scales, sketched.products, sketched.norms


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


def _unscaled(scales: Tensor, scaled_values: Tensor) -> Tensor:
    (batch, n), values = scaled_values.shape, torch.empty_like(scaled_values)
    kernel = launches.load(_UNSCALE, "unscale")
    kernel.launch(batch, _UNSCALE_THREADS, scales, scaled_values, values, n)
    return values

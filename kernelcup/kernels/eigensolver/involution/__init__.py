"""A short cut for involutions: symmetric matrices with A² ≈ I, whose eigenvalues are all near ±1.

The columns of A ± I, twice the projectors onto the two eigenspaces, are eigenvectors. So one
reflector turns e₀ into an eigenvector, and leaves a smaller involution that is known without a
matrix-vector product. Taking at each step the sign of the diagonal entry, the whole reduction is
the factorisation A + S = C·S·Cᵀ, with S a diagonal of signs: no pivot is below 1, and the ranks
need not be known. The reflectors are the columns of C + √2·I, and the eigenvalues are S.

Nothing is taken on trust. Each matrix's residuals and reconstruction are estimated from random
projections, as in `sketch`. The doubtful matrices are measured, and those that fail go to the
general solver.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import sketch
from kernelcup.kernels.eigensolver.involution.probe import Probe
from kernelcup.kernels.eigensolver.pinned_flags import PinnedFlags
from kernelcup.kernels.eigensolver.syevd import capturing

__all__ = ["Probe", "eigenvalues", "solve", "worth_probing"]

Solver = Callable[[Tensor], tuple[Tensor, Tensor]]

# The gates narrow with n, and below this fp16 fails them.
LEAST_ORDER = 128
# An SM's registers hold 32 vectors of this length.
LARGEST_ORDER = 1024
# Under this batch·n³, the general solver is too quick to pay for the wait after a `Probe`.
LEAST_WORK = 2**34
# Residuals in units of n·2⁻²³·‖A‖₁, of which the gate allows 200. A matrix whose estimate is above
# the first is measured, and fails above the second. The reconstruction has twice all three.
UNMEASURED_UNITS, MEASURED_UNITS = 100, 180

_SOURCES = {path.stem: path for path in Path(__file__).parent.glob("*.cu")}
_PANEL, _TILE_BYTES, _FACTOR_OTHER_BYTES = 32, 2048, 13_568


def worth_probing(a: Tensor) -> bool:
    """Whether this shape can afford a `Probe`. On a CPU, LAPACK beats the short cut anyway."""
    batch, n, _ = a.shape
    return n >= LEAST_ORDER and batch * n**3 >= LEAST_WORK and _supports(a) and not capturing(a)


def solve(a: Tensor, general: Solver) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`."""
    if not _supports(a):
        return general(a)
    values, vectors, flags = attempt(a)
    failed, step = flags.wait(), -(-len(a) // 2)  # by halves, to keep the scratch memory's bound
    for start in range(0, len(failed), step):
        part = failed[start : start + step]
        values[part], vectors[part] = general(a[part])
    return values, vectors


def eigenvalues(a: Tensor, general: Callable[[Tensor], Tensor]) -> Tensor:
    """`solve`'s L alone. It needs no factorisation, but only an estimate of A² − I."""
    if not _supports(a):
        return general(a)
    (batch, n, _), flags = a.shape, PinnedFlags(a)
    values, sketched = a.new_empty(batch, n), sketch.allocate(a, None)
    sketch.fill(sketched, a)
    # The trace then errs by under √n·limit/2, which up to LARGEST_ORDER keeps the count.
    limit = 2 * UNMEASURED_UNITS * n * 2.0**-23
    kernel = jit.load(_SOURCES["count_signs"], "count_signs")
    kernel.launch(batch, 512, a, sketched.products, n, limit, values, flags.flags)
    if doubtful := flags.wait():
        values[doubtful] = general(a[doubtful])
    return values


def attempt(a: Tensor) -> tuple[Tensor, Tensor, PinnedFlags]:
    """L and Q as if every matrix were an involution, and flags for those where that fails."""
    batch, n, _ = a.shape
    count = -(-n // _PANEL)

    def launch(name: str, grid: int, threads: int, *args: jit.Argument, shared: int = 0) -> None:
        kernel = jit.load(_SOURCES[name], name, PANELS=count, SHARED_BYTES=shared)
        kernel.launch(grid, threads, *args, shared=shared)

    panels = a.new_empty(batch, count, 2 + count, _TILE_BYTES, dtype=torch.uint8)
    negatives = a.new_empty(batch, count, dtype=torch.int32)
    shared = count * (_TILE_BYTES + 64) + _FACTOR_OTHER_BYTES
    launch("factor", batch, 256, a, panels, negatives, n, shared=shared)
    sketched = sketch.allocate(a, None)
    sketch.fill(sketched, a, pdl=jit.current_gpu().arch.pdl)

    values, rows = a.new_empty(batch, n), a.new_empty(batch, count * _PANEL, count * _PANEL)
    residuals = panels.new_empty(batch, count, _TILE_BYTES)
    doubtful = negatives.new_empty(1 + batch)
    unit = n * 2.0**-23
    limit = UNMEASURED_UNITS * unit / n**0.5  # of a 2-norm, which is at least the 1-norm over √n
    inputs = (panels, negatives, sketched.products, sketched.norms, n, sketch.SEED, limit)
    outputs, (threads, shared) = (values, rows, residuals, doubtful), _expand_resources(count)
    launch("expand", batch * count, threads, *inputs, *outputs, shared=shared)
    launch("list_doubtful", batch, 64, residuals, doubtful)
    answer, flags = (a, values, rows), PinnedFlags(a)
    sketch.flag_failures(sketched, answer, doubtful, MEASURED_UNITS * unit, flags.flags, True)
    return values, rows[:, :n, :n].mT, flags


def _supports(a: Tensor) -> bool:
    n = a.shape[-1]
    if n > LARGEST_ORDER or not jit.can_launch(a.device):
        return False
    arch = jit.current_gpu(a.device).arch
    return arch.mma and _expand_resources(-(-n // _PANEL))[1] <= arch.shared_per_block


def _expand_resources(panels: int) -> tuple[int, int]:
    """The threads and the bytes of shared memory of expand.cu."""
    warps = 2 * -(-panels // 8)
    return 32 * warps, (2 * (2 + panels) + warps) * _TILE_BYTES + 16

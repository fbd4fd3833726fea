"""A short cut for involutions: symmetric matrices with A² ≈ I, whose eigenvalues are all near ±1.

The columns of A ± I, twice the projectors onto the two eigenspaces, are eigenvectors. So one
reflector turns e₀ into an eigenvector, and leaves a smaller involution that is known without a
matrix-vector product. Taking at each step the sign of the diagonal entry, the whole reduction is
the factorisation A + S = C·S·Cᵀ, with S a diagonal of signs: no pivot is below 1, and the ranks
need not be known. The reflectors are the columns of C + √2·I, and the eigenvalues are S.

Nothing is taken on trust. Each matrix's residuals and reconstruction are estimated from random
projections, as in `sketch`. A few doubtful matrices are measured, and what then remains in doubt
goes to the general solver.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import launches, sketch
from kernelcup.kernels.eigensolver.involution.probe import Probe
from kernelcup.kernels.eigensolver.pinned_flags import PinnedFlags
from kernelcup.kernels.eigensolver.syevd import capturing

__all__ = ["Probe", "solve", "worth_probing"]

Solver = Callable[[Tensor], tuple[Tensor, Tensor]]

# The gates narrow with n, and below this fp16 fails them.
LEAST_ORDER = 256
# An SM's registers hold 32 vectors of this length.
LARGEST_ORDER = 1024
# Under this batch·n³, the general solver is too quick to pay for the wait after a `Probe`.
LEAST_WORK = 2**34
# Half of each gate, in units of n·2⁻²³·‖A‖₁. The other half covers the estimate's spread.
RESIDUAL_UNITS, RECONSTRUCTION_UNITS = 100, 200
# A random batch often has a doubtful matrix or two. Beyond this share, measuring them doesn't pay.
MOST_MEASURED = 1 / 16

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
    flags = PinnedFlags(a)
    values, vectors = attempt(a, flags.flags)
    doubtful = flags.wait()
    if 0 < len(doubtful) <= MOST_MEASURED * len(a):
        chosen = torch.tensor(doubtful, device=a.device)
        passed = _pass_the_gates(a[chosen], values[chosen], vectors[chosen])
        doubtful = [i for i, is_right in zip(doubtful, passed, strict=True) if not is_right]
    if doubtful:
        values[doubtful], vectors[doubtful] = general(a[doubtful])
    return values, vectors


def attempt(a: Tensor, flags: Tensor) -> tuple[Tensor, Tensor]:
    """L and Q as if every matrix were an involution. Sets `flags` [B] where that is doubtful."""
    batch, n, _ = a.shape
    count = -(-n // _PANEL)

    def launch(name: str, grid: int, threads: int, *args: jit.Argument, shared: int = 0) -> None:
        kernel = jit.load(_SOURCES[name], name, PANELS=count, SHARED_BYTES=shared)
        kernel.launch(grid, threads, *args, shared=shared)

    panels = a.new_empty(batch, count, 2 + count, _TILE_BYTES, dtype=torch.uint8)
    negatives = a.new_empty(batch, count, dtype=torch.int32)
    sketched = sketch.allocate(a, a.new_ones(batch))
    stream = launches.SideStream(jit.side_stream(a.device))
    stream.fork()
    shared = count * (_TILE_BYTES + 64) + _FACTOR_OTHER_BYTES
    launch("factor", batch, 256, a, panels, negatives, n, shared=shared)
    with stream.current():
        sketch.fill(sketched, a)
    stream.join()

    values, rows = a.new_empty(batch, n), a.new_empty(batch, count * _PANEL, count * _PANEL)
    residuals = panels.new_empty(batch, count, _TILE_BYTES)
    limit = RESIDUAL_UNITS * 2.0**-23 * n**0.5  # of a 2-norm, which is at least the 1-norm over √n
    inputs = (panels, negatives, sketched.products, sketched.norms, n, sketch.SEED, limit)
    threads, shared = _expand_resources(count)
    launch("expand", batch * count, threads, *inputs, values, rows, residuals, flags, shared=shared)
    launch(
        "flag_reconstruction", batch, 32, residuals, RECONSTRUCTION_UNITS / RESIDUAL_UNITS, flags
    )
    return values, rows[:, :n, :n].mT


def _pass_the_gates(a: Tensor, values: Tensor, vectors: Tensor) -> list[bool]:
    """Measures the residual and the reconstruction in fp64, against 75% of their gates."""
    a, q = a.tril().double(), vectors.double()
    a += a.tril(-1).mT
    scaled = q * values[:, None]
    errors = scaled.baddbmm(a, q, beta=-1), a.baddbmm(scaled, q.mT, beta=-1)
    norms = torch.linalg.vector_norm(torch.stack([*errors, a]), 1, dim=-2).amax(-1)
    unit = 1.5 * a.shape[-1] * 2.0**-23
    return [
        residual < RESIDUAL_UNITS * unit * norm and error < RECONSTRUCTION_UNITS * unit * norm
        for residual, error, norm in zip(*norms.tolist(), strict=True)
    ]


def _supports(a: Tensor) -> bool:
    n = a.shape[-1]
    if n > LARGEST_ORDER or not jit.can_launch(a.device):
        return False
    arch = jit.current_gpu(a.device).arch
    return arch.mma and _expand_resources(-(-n // _PANEL))[1] <= arch.shared_per_block


def _expand_resources(panels: int) -> tuple[int, int]:
    """The threads and the bytes of shared memory of expand.cu."""
    warps = 2 * -(-panels // 8)
    return 32 * warps, (2 * (2 + panels) + warps) * _TILE_BYTES

"""Scaling and Householder tridiagonalisation: scale·A = H₀H₁… T …H₁H₀ for each matrix."""

import functools
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.tridiagonal import clusters, tiled
from kernelcup.kernels.eigensolver.tridiagonal.clusters import Stage

PADDING = 32
LARGEST_HALF = LARGEST_SINGLE = 8192

_SOURCES = {path.stem: path for path in Path(__file__).parent.glob("*.cu")}
_RESIDENT_THREADS = 384
_SHARED_BYTES = 232448
_BLOCK_HALVES = 64 * 64
_REPACKING_BLOCKS = 1024  # about one wave, since most of them have nothing to do
# For exact.cu: each frame, the smallest cluster that holds it, and the next frame.
_STAGES = (
    (112, 1, 0),
    (192, 1, 0),
    (288, 2, 192),
    (384, 4, 288),
    (512, 8, 384),
    (768, 16, 512),
    (1024, 16, 768),
)
_SPILLED_COLUMNS = {1024: 32}  # of each thread, where its registers are too few


class Reduction(NamedTuple):
    """With P the size rounded up to PADDING: reflectors [B, P, P], scales [B], the others [B, P].

    Hₖ = I − taus[k]·v·vᵀ, where v is row k of `reflectors`, zero up to column k.
    """

    diagonal: Tensor
    offdiagonal: Tensor
    reflectors: Tensor
    taus: Tensor
    scales: Tensor


class Begun(NamedTuple):
    """A reduction in fp16 whose first `columns` are done. One SM can hold the rest of a matrix."""

    reduction: Reduction
    packed: Tensor  # as packed.cuh lays it out
    columns: int


def begin(
    a: Tensor,
    unless: Tensor | None = None,
    laps: Tensor | None = None,
    stages: list[Stage] | None = None,
) -> Begun:
    """The part of `reduce_in_half` that reads `a`. It is void if the flag `unless` is set."""
    batch, n, _ = a.shape
    padded = _round_up(n, PADDING)
    side = _round_up(padded, 64) // 64
    blocks = side * (side + 1) // 2
    sizes, scales = a.new_zeros(batch, 4, dtype=torch.int32), a.new_empty(batch)
    packed = a.new_empty(batch, blocks, _BLOCK_HALVES, dtype=torch.float16)
    arguments = (a, unless, sizes, packed, scales, n, padded, blocks)
    for again, sharers in enumerate((blocks, min(blocks, -(-_REPACKING_BLOCKS // batch)))):
        _load("pack", AGAIN=again).launch(batch * sharers, 128, *arguments, sharers)

    diagonal, offdiagonal, taus = a.new_empty(3, batch, padded).unbind()
    reflectors = packed.new_empty(batch, padded, padded)
    begun = Begun(Reduction(diagonal, offdiagonal, reflectors, taus, scales), packed, 0)
    if padded > clusters.LAST_SIZE:
        for stage in stages or _stages(batch, padded, a.device):
            begun = _share_out(begun, stage, sizes, unless, laps)
    return begun


def finish(begun: Begun, matrices: slice = slice(None), laps: Tensor | None = None) -> None:
    """Completes `begun.reduction` for these matrices."""
    packed, *results = (x[matrices] for x in (begun.packed, *_results(begun.reduction)))
    batch, blocks, _ = packed.shape
    arguments = (packed, blocks, begun.reduction.taus.shape[1], *results, laps)
    kernel = _load("resident", STOPWATCH=laps is not None)
    kernel.launch(batch, _RESIDENT_THREADS, *arguments, shared=_SHARED_BYTES)


def reduce_in_half(
    a: Tensor, laps: Tensor | None = None, stages: list[Stage] | None = None
) -> Reduction:
    """Reduce the lower triangles of contiguous fp32 `a`, storing the matrix and V in fp16.

    `laps`, zeroed int32 [2, 32, 16, 12], receives the two kernels' cycles (stopwatch.cuh).
    `stages` override the plan for shared_out.cu.
    """
    cluster_laps, resident_laps = (None, None) if laps is None else laps
    begun = begin(a, laps=cluster_laps, stages=stages)
    finish(begun, laps=resident_laps)
    return begun.reduction


def largest_single(device: torch.device) -> int:
    """The largest order that `reduce_in_single` takes: less on a card with few SMs."""
    by_tiles = tiled.largest_order(jit.device_limits(device).sm_count)
    return max(_STAGES[-1][0], min(by_tiles, LARGEST_SINGLE))


def reduce_in_single(a: Tensor) -> Reduction:
    """Reduce the lower triangles of contiguous fp32 `a`, all in fp32."""
    batch, n, _ = a.shape
    padded = _round_up(n, PADDING)
    # One launch clears them all: at small n the card waits for every one.
    sizes = (batch * padded * padded, 3 * batch * padded, batch, batch)
    square, vectors, scales, magnitudes = a.new_zeros(sum(sizes)).split_with_sizes(sizes)
    _load("magnitude").launch((batch, padded // 32), 256, a, magnitudes, n)
    reflectors = square.view(batch, padded, padded)
    diagonal, offdiagonal, taus = vectors.view(3, batch, padded).unbind()
    results = (reflectors, taus, diagonal, offdiagonal)
    source, size = a, min(n, _STAGES[-1][0])
    if size < n:
        source = tiled.shrink(a, size, magnitudes, scales, *results)
    while size:
        frame, cluster, remaining = next(stage for stage in _STAGES if stage[0] >= size)
        remainder = a.new_empty(batch, remaining, remaining) if remaining else a
        spilled = _SPILLED_COLUMNS.get(frame, 0)
        kernel = _load("exact", FRAME=frame, CLUSTER=cluster, REMAINING=remaining, SPILLED=spilled)
        inputs = (source, size, magnitudes if size == n else None, scales, remainder, n, padded)
        shared = 4 * 16 * spilled * frame // cluster
        kernel.launch(batch * cluster, 256, *inputs, *results, shared=shared, cluster=cluster)
        source, size = remainder, remaining
    return Reduction(diagonal, offdiagonal, reflectors, taus, scales)


def _load(name: str, **defines: int) -> jit.Kernel:
    return jit.load(_SOURCES[name], name, **defines)


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _results(reduction: Reduction) -> tuple[Tensor, ...]:
    """In the kernels' order."""
    return reduction.reflectors, reduction.taus, reduction.diagonal, reduction.offdiagonal


def _share_out(
    begun: Begun, stage: Stage, sizes: Tensor, unless: Tensor | None, laps: Tensor | None
) -> Begun:
    reduction, packed, done = begun
    (batch, blocks, _), padded = packed.shape, reduction.taus.shape[1]
    side, (cluster, teams, left) = clusters.frame_side(padded), stage
    factors = packed.new_empty(batch, teams, 64 * side, 32)
    # For each vector warp: two turns of a letter from each team, of at most five int2 a lane.
    letters = (batch, cluster, 4, 2, teams, 5, 32, 2)
    mailboxes = packed.new_zeros(letters, dtype=torch.int32) if teams > 1 else None
    inputs = (packed, blocks, padded, padded - done, left, sizes, unless, factors, mailboxes)
    kernel = _load(
        "shared_out", STOPWATCH=laps is not None, SIDE=side, CLUSTER=cluster, TEAMS=teams
    )
    grid, arguments = batch * teams * cluster, (*inputs, *_results(reduction), laps)
    kernel.launch(
        grid, 512, *arguments, shared=_SHARED_BYTES, cluster=cluster, cooperative=teams > 1
    )
    return begun._replace(columns=padded - left)


@functools.lru_cache(maxsize=256)
def _stages(batch: int, padded: int, device: torch.device) -> list[Stage]:
    def resident(cluster: int) -> int:  # Any kernel that fills an SM tells, and we need this one.
        kernel = _load("resident", STOPWATCH=False)
        blocks = kernel.resident_blocks(_RESIDENT_THREADS, shared=_SHARED_BYTES, cluster=cluster)
        return blocks // cluster

    return clusters.plan(batch, padded, jit.device_limits(device).sm_count, resident)

"""Scaling and Householder tridiagonalisation: scale·A = H₀H₁… T …H₁H₀ for each matrix."""

import functools
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.clear import zeros
from kernelcup.kernels.eigensolver.tridiagonal import clusters, tiled
from kernelcup.kernels.eigensolver.tridiagonal.clusters import Stage

PADDING = 32
LARGEST_HALF = LARGEST_SINGLE = 8192

_SOURCES = {path.stem: path for path in Path(__file__).parent.glob("*.cu")}
_RESIDENT_THREADS = 384
_SHARED_BYTES = 232448
_BLOCK_HALVES = 64 * 64
_REPACKING_BLOCKS = 1024  # about one wave, since most of them have nothing to do
_EXACT_FRAMES = (112, tiled.LAST_SIZE)  # An SM holds two of the first.


class Reduction(NamedTuple):
    """With P the size rounded up to PADDING: reflectors [B, P, P], scales [B], the others [B, P].

    Hₖ = I − taus[k]·v·vᵀ, where v is row k of `reflectors`, zero up to column k. In fp16, the
    zeros before the last multiple of 128 are not written, since nothing reads them.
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
    sizes, scales = zeros(a, batch, 4), a.new_empty(batch)
    packed = a.new_empty(batch, blocks, _BLOCK_HALVES, dtype=torch.float16)
    arguments = (a, unless, sizes, packed, scales, n, padded, blocks)
    for again, sharers in enumerate((blocks, min(blocks, -(-_REPACKING_BLOCKS // batch)))):
        _load("pack", AGAIN=again).launch(batch * sharers, 128, *arguments, sharers)

    diagonal, offdiagonal, taus = (a.new_empty(batch, padded) for _ in range(3))
    reflectors = packed.new_empty(batch, padded, padded)
    begun = Begun(Reduction(diagonal, offdiagonal, reflectors, taus, scales), packed, 0)
    if padded > clusters.LAST_SIZE:
        for stage in stages or _stages(batch, padded, a.device):
            begun = _share_out(begun, stage, sizes, unless, laps)
    return begun


def finish(begun: Begun, matrices: slice = slice(None), laps: Tensor | None = None) -> None:
    """Completes `begun.reduction` for this run of matrices."""
    (batch, blocks, _), padded = begun.packed.shape, begun.reduction.taus.shape[1]
    chosen = range(batch)[matrices]
    arguments = (begun.packed, chosen.start, blocks, padded, *_results(begun.reduction), laps)
    kernel = _load("resident", STOPWATCH=laps is not None)
    kernel.launch(len(chosen), _RESIDENT_THREADS, *arguments, shared=_SHARED_BYTES)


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
    return min(tiled.largest_order(jit.device_limits(device).sm_count), LARGEST_SINGLE)


def reduce_in_single(a: Tensor) -> Reduction:
    """Reduce the lower triangles of contiguous fp32 `a`, all in fp32."""
    batch, n, _ = a.shape
    padded = _round_up(n, PADDING)
    is_tiled = n > tiled.LAST_SIZE  # Alone, exact.cu clears and scales for itself.
    sizes = (batch * padded * padded, 3 * batch * padded, batch, batch)
    memory = a.new_zeros(sum(sizes)) if is_tiled else a.new_empty(sum(sizes))
    square, vectors, scales, magnitudes = memory.split_with_sizes(sizes)
    reflectors = square.view(batch, padded, padded)
    diagonal, offdiagonal, taus = vectors.view(3, batch, padded).unbind()
    results, source = (reflectors, taus, diagonal, offdiagonal), a
    if is_tiled:
        _load("magnitude").launch((batch, padded // 32), 256, a, magnitudes, n)
    while (size := source.shape[-1]) > tiled.LAST_SIZE:
        source = tiled.shrink(source, n, magnitudes if size == n else None, scales, *results)
    kernel = _load("exact", FRAME=min(frame for frame in _EXACT_FRAMES if frame >= size))
    kernel.launch(batch, 256, source, size, scales, n, padded, *results)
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
    mailboxes = zeros(packed, *letters) if teams > 1 else None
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

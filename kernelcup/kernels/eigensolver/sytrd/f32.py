"""Launches sytrd in fp32: grid_f32.cu, cluster_f32.cu once clusters hold it, block_f32.cu."""

import functools
from pathlib import Path

from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.eigensolver import launches
from kernelcup.kernels.eigensolver.occupancy import largest_cluster_for_each
from kernelcup.kernels.eigensolver.sytrd import Reduction, padded_order

LARGEST_ORDER = 16384
BLOCK_ORDER = 192  # what block_f32.cu takes over

_MAX_ABS, _GRID, _CLUSTER, _BLOCK = (
    Path(__file__).with_name(f"{name}.cu")
    for name in ("max_abs", "grid_f32", "cluster_f32", "block_f32")
)
_THREADS, _TILE = 256, 64
_IN_REGISTERS = 8  # of a CTA's tiles
_VECTOR_BYTES = 18 * 1024  # of shared memory, beside the tiles
_MOST_OWNED = 2  # slices of 64 rows, for a CTA of grid_f32.cu
_BLOCK_FRAMES = (112, BLOCK_ORDER)  # An SM holds two of the first.
# Where clusters are small or lacking, grids shrink with the matrix through these sizes.
_GRID_STOPS = (1024, 768, 512)


def largest_order(gpu: Gpu) -> int:
    side = max(*_cluster_sides(gpu).values(), _MOST_OWNED * gpu.sm_count)
    return min(LARGEST_ORDER, _TILE * side)


def grid_stops(n: int, gpu: Gpu) -> list[int]:
    """What each launch of grid_f32.cu leaves of a matrix."""
    largest = _TILE * max(_cluster_sides(gpu).values())
    stops = [stop for stop in _GRID_STOPS if stop > largest]
    return [stop for stop in (*stops, largest) if stop < n]


def reduce(a: Tensor, crowded: bool = False) -> Reduction:
    """Reduces the lower triangles of contiguous fp32 `a`, all in fp32.

    If `crowded`, a large matrix takes only the SMs that hold it.
    """
    batch, n, _ = a.shape
    padded = padded_order(n)
    is_large = n > BLOCK_ORDER  # Alone, block_f32.cu clears and scales for itself.
    sizes = (batch * padded * padded, 3 * batch * padded, batch, batch)
    memory = a.new_empty(sum(sizes))
    square, vectors, scales, magnitudes = memory.split_with_sizes(sizes)
    taus, diagonal, offdiagonal = vectors.view(3, batch, padded).unbind()
    reduction = Reduction(square.view(batch, padded, padded), taus, diagonal, offdiagonal, scales)
    source = a
    if is_large:
        gpu = jit.current_gpu()
        launches.zero(memory)
        launches.load(_MAX_ABS, "max_abs").launch((batch, padded // 32), _THREADS, a, magnitudes, n)
        for stop in grid_stops(n, gpu):
            side = -(-source.shape[-1] // _TILE)
            enough = batch * max(side, _ctas_to_hold(side, gpu))
            share = gpu._replace(sm_count=min(gpu.sm_count, enough)) if crowded else gpu
            source = on_grid(source, n, stop, magnitudes if source is a else None, reduction, share)
        while source.shape[-1] > BLOCK_ORDER:
            source = _in_cluster(source, n, magnitudes if source is a else None, reduction, gpu)
    size = source.shape[-1]
    frame = min(frame for frame in _BLOCK_FRAMES if frame >= size)
    kernel = launches.load(_BLOCK, "sytrd_block_f32", FRAME=frame)
    kernel.launch(batch, _THREADS, source, size, scales, n, padded, *reduction.outputs)
    return reduction


def choose_cluster(batch: int, size: int, gpu: Gpu) -> tuple[int, int]:
    """The SMs for a matrix of this size, and the size down to which they keep it."""
    sides = _cluster_sides(gpu)
    spare = largest_cluster_for_each(batch, sides, gpu)
    needed = min(c for c, side in sides.items() if size <= _TILE * side)
    if needed <= spare:
        return spare, BLOCK_ORDER
    return needed, _TILE * sides[needed // 2]


def choose_grid(batch: int, size: int, remaining: int, gpu: Gpu) -> tuple[int, int]:
    """The CTAs for a matrix, and the matrices in a launch. Launches are few, and then even."""
    side = -(-size // _TILE)
    fewest = (
        side if size > _GRID_STOPS[0] else max(-(-side // _MOST_OWNED), _ctas_to_hold(side, gpu))
    )
    rounds = -(-batch // max(1, gpu.sm_count // fewest))
    at_once = -(-batch // rounds)
    return min(gpu.sm_count // at_once, _tiles(remaining // _TILE)), at_once


def _in_cluster(
    source: Tensor, n: int, magnitudes: Tensor | None, reduction: Reduction, gpu: Gpu
) -> Tensor:
    """Reduces more of `source`, the trailing part of an n×n matrix, and returns what is left.

    With `magnitudes`, it is the whole matrix, and is scaled first.
    """
    (batch, size, _), padded = source.shape, reduction.taus.shape[1]
    cluster, remaining = choose_cluster(batch, size, gpu)
    trailing, shared = source.new_empty(batch, remaining, remaining), gpu.arch.shared_per_block
    side = _cluster_sides(gpu)[cluster]
    streamed = max(0, _tiles(side) - cluster * (_IN_REGISTERS + _in_shared(gpu)))
    overflow = source.new_empty(batch, streamed, _TILE, _TILE) if streamed else None
    kernel = launches.load(
        _CLUSTER,
        "sytrd_cluster_f32",
        CLUSTER_SIZE=cluster,
        SIDE=side,
        STREAMED=streamed,
        SHARED_BYTES=shared,
    )
    inputs = (source, size, magnitudes, reduction.scales, trailing, remaining, overflow, n, padded)
    arguments = (*inputs, *reduction.outputs)
    kernel.launch(batch * cluster, _THREADS, *arguments, shared=shared, cluster=cluster)
    return trailing


def on_grid(
    source: Tensor,
    n: int,
    remaining: int,
    magnitudes: Tensor | None,
    reduction: Reduction,
    gpu: Gpu,
) -> Tensor:
    """As `_in_cluster`, down to the last `remaining` columns."""
    batch, size, _ = source.shape
    side, padded, shared = -(-size // _TILE), reduction.taus.shape[1], gpu.arch.shared_per_block
    ctas, at_once = choose_grid(batch, size, remaining, gpu)
    beyond = max(0, _tiles(side) - ctas * (_IN_REGISTERS + _in_shared(gpu)))
    overflow = source.new_empty(at_once, beyond, _TILE, _TILE)
    buffers = source.new_empty(at_once, 2 * _exchange_floats(side, ctas))
    trailing = source.new_empty(batch, remaining, remaining)
    kernel = launches.load(
        _GRID,
        "sytrd_grid_f32",
        PACKETS=-(-side // 16),
        OWNED=-(-side // ctas),
        IN_SHARED=_in_shared(gpu),
        SHARED_BYTES=shared,
    )
    tensors = (source, magnitudes, reduction.scales, trailing, *reduction.outputs)
    for first in range(0, batch, at_once):
        part = [x if x is None else x[first : first + at_once] for x in tensors]
        scratch = (overflow, beyond, launches.zero(buffers), buffers.shape[1])
        arguments = (*part, size, n, padded, remaining, *scratch)
        grid = (ctas, min(at_once, batch - first))
        kernel.launch(grid, _THREADS, *arguments, shared=shared, cooperative=True)
    return trailing


def _in_shared(gpu: Gpu) -> int:
    """Of a CTA's tiles."""
    return (gpu.arch.shared_per_block - _VECTOR_BYTES) // (4 * _TILE * _TILE)


def _ctas_to_hold(side: int, gpu: Gpu) -> int:
    return -(-_tiles(side) // (_IN_REGISTERS + _in_shared(gpu)))


@functools.cache
def _cluster_sides(gpu: Gpu) -> dict[int, int]:
    """The most slices of 64 rows that a cluster of each size holds."""
    if gpu.max_cluster == 1:  # Streaming a few tiles is quicker than sharing them through L2.
        return {1: 6}
    return {
        cluster: max(side for side in range(1, 17) if _ctas_to_hold(side, gpu) <= cluster)
        for cluster in (1, 2, 4, 8)
        if cluster <= gpu.max_cluster
    }


def _tiles(side: int) -> int:
    return side * (side + 1) // 2


def _exchange_floats(side: int, ctas: int) -> int:
    return _TILE * side * (4 + side) + 4 * ctas

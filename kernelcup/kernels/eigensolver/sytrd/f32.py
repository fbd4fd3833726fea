"""Launches sytrd in fp32: grid_f32.cu, cluster_f32.cu from 1024 columns, block_f32.cu from 192."""

import functools
from pathlib import Path

from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.eigensolver import launches
from kernelcup.kernels.eigensolver.occupancy import largest_cluster, largest_cluster_for_each
from kernelcup.kernels.eigensolver.sytrd import Reduction, padded_order

LARGEST_ORDER = 16384
BLOCK_ORDER = 192  # what block_f32.cu takes over

_MAX_ABS, _GRID, _CLUSTER, _BLOCK = (
    Path(__file__).with_name(f"{name}.cu")
    for name in ("max_abs", "grid_f32", "cluster_f32", "block_f32")
)
_THREADS, _TILE = 256, 64
_IN_REGISTERS, _IN_SHARED = 8, 13  # a CTA's tiles
_MOST_OWNED = 2  # slices of 64 rows, for a CTA of grid_f32.cu
_BLOCK_FRAMES = (112, BLOCK_ORDER)  # An SM holds two of the first.
# The most slices of 64 rows that a cluster of each size holds.
_SIDES = {1: 6, 2: 8, 4: 12, 8: 16}


@functools.cache
def largest_order(gpu: Gpu) -> int:
    side = _SIDES[largest_cluster(_SIDES, gpu)]
    return min(LARGEST_ORDER, _TILE * max(side, _MOST_OWNED * min(gpu.sm_count, _tiles(side))))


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
        if n > (largest := _TILE * _SIDES[largest_cluster(_SIDES, gpu)]):
            side = -(-n // _TILE)
            enough = batch * max(side, -(-_tiles(side) // (_IN_REGISTERS + _IN_SHARED)))
            share = gpu._replace(sm_count=min(gpu.sm_count, enough)) if crowded else gpu
            source = on_grid(a, largest, magnitudes, reduction, share)
        while source.shape[-1] > BLOCK_ORDER:
            source = _in_cluster(source, n, magnitudes if source is a else None, reduction, gpu)
    size = source.shape[-1]
    frame = min(frame for frame in _BLOCK_FRAMES if frame >= size)
    kernel = launches.load(_BLOCK, "sytrd_block_f32", FRAME=frame)
    kernel.launch(batch, _THREADS, source, size, scales, n, padded, *reduction.outputs)
    return reduction


def choose_cluster(batch: int, size: int, gpu: Gpu) -> tuple[int, int]:
    """The SMs for a matrix of this size, and the size down to which they keep it."""
    spare = largest_cluster_for_each(batch, _SIDES, gpu)
    needed = min(c for c, side in _SIDES.items() if size <= _TILE * side)
    if needed <= spare:
        return spare, BLOCK_ORDER
    return needed, _TILE * _SIDES[needed // 2]


def choose_grid(batch: int, n: int, remaining: int, sm_count: int) -> tuple[int, int]:
    """The CTAs for a matrix, and the matrices in a launch. Launches are few, and then even."""
    side = -(-n // _TILE)
    rounds = -(-batch // max(1, sm_count // side))
    at_once = -(-batch // rounds)
    return min(sm_count // at_once, _tiles(remaining // _TILE)), at_once


def _in_cluster(
    source: Tensor, n: int, magnitudes: Tensor | None, reduction: Reduction, gpu: Gpu
) -> Tensor:
    """Reduces more of `source`, the trailing part of an n×n matrix, and returns what is left.

    With `magnitudes`, it is the whole matrix, and is scaled first.
    """
    (batch, size, _), padded = source.shape, reduction.taus.shape[1]
    cluster, remaining = choose_cluster(batch, size, gpu)
    trailing, shared = source.new_empty(batch, remaining, remaining), gpu.arch.shared_per_block
    kernel = launches.load(
        _CLUSTER,
        "sytrd_cluster_f32",
        CLUSTER_SIZE=cluster,
        SIDE=_SIDES[cluster],
        SHARED_BYTES=shared,
    )
    inputs = (source, size, magnitudes, reduction.scales, trailing, remaining, n, padded)
    arguments = (*inputs, *reduction.outputs)
    kernel.launch(batch * cluster, _THREADS, *arguments, shared=shared, cluster=cluster)
    return trailing


def on_grid(
    a: Tensor, remaining: int, magnitudes: Tensor, reduction: Reduction, gpu: Gpu
) -> Tensor:
    """Scales and reduces `a` but for its last `remaining` columns, which it returns."""
    batch, n, _ = a.shape
    side, padded, shared = -(-n // _TILE), reduction.taus.shape[1], gpu.arch.shared_per_block
    ctas, at_once = choose_grid(batch, n, remaining, gpu.sm_count)
    beyond = max(0, _tiles(side) - ctas * (_IN_REGISTERS + _IN_SHARED))
    overflow = a.new_empty(at_once, beyond, _TILE, _TILE)
    buffers = a.new_empty(at_once, 2 * _exchange_floats(side, ctas))
    trailing = a.new_empty(batch, remaining, remaining)
    kernel = launches.load(
        _GRID,
        "sytrd_grid_f32",
        PACKETS=-(-side // 16),
        OWNED=-(-side // ctas),
        IN_SHARED=_IN_SHARED,
        SHARED_BYTES=shared,
    )
    tensors = (a, magnitudes, reduction.scales, trailing, *reduction.outputs)
    for part in zip(*(tensor.split(at_once) for tensor in tensors), strict=True):
        scratch = (overflow, beyond, launches.zero(buffers), buffers.shape[1])
        arguments = (*part, n, padded, remaining, *scratch)
        kernel.launch((ctas, len(part[0])), _THREADS, *arguments, shared=shared, cooperative=True)
    return trailing


def _tiles(side: int) -> int:
    return side * (side + 1) // 2


def _exchange_floats(side: int, ctas: int) -> int:
    return _TILE * side * (4 + side) + 4 * ctas

"""Launches the tiled kernels, which take an fp32 reduction down to what exact.cu holds."""

from pathlib import Path

from torch import Tensor

from kernelcup.kernels import jit

LAST_SIZE = 192  # what exact.cu takes over

_GRID, _CLUSTER = (Path(__file__).with_name(f"tiled_{name}.cu") for name in ("grid", "cluster"))
_THREADS, _TILE = 256, 64
_IN_REGISTERS, _IN_SHARED = 8, 13  # a block's tiles
_SHARED_BYTES = 232448
# The most slices that a cluster of each size holds.
_SIDES = {1: 6, 2: 8, 4: 12, 8: 16}


def largest_order(sm_count: int) -> int:
    """Beyond one cluster, each slice of rows needs an SM."""
    return _TILE * max(sm_count, *_SIDES.values())


def choose_cluster(batch: int, size: int, sm_count: int) -> tuple[int, int]:
    """The SMs for a matrix of this size, and the size down to which they keep it."""
    # Clusters can't span the chip's groups of SMs, which wastes about one SM in ten.
    spare = max(c for c in _SIDES if c == 1 or c * batch <= sm_count * 10 // 11)
    needed = min(c for c, side in _SIDES.items() if size <= _TILE * side)
    if needed <= spare:
        return spare, LAST_SIZE
    return needed, _TILE * _SIDES[needed // 2]


def choose_team(batch: int, n: int, remaining: int, sm_count: int) -> tuple[int, int]:
    """The blocks for a matrix, and the matrices in a launch. Rounds are few, and then even."""
    side = -(-n // _TILE)
    rounds = -(-batch // (sm_count // side))
    at_once = -(-batch // rounds)
    return min(sm_count // at_once, _tiles(remaining // _TILE)), at_once


def shrink(
    source: Tensor, n: int, magnitudes: Tensor | None, scales: Tensor, *results: Tensor
) -> Tensor:
    """One stage: what remains of `source`, the end of an n×n matrix, once more is in `results`.

    With `magnitudes`, it is the whole matrix, and is scaled first.
    """
    batch, size, _ = source.shape
    if magnitudes is not None and size > (largest := _TILE * max(_SIDES.values())):
        return shrink_on_grid(source, largest, magnitudes, scales, *results)
    cluster, remaining = choose_cluster(batch, size, jit.device_limits(source.device).sm_count)
    remainder = source.new_empty(batch, remaining, remaining)
    inputs = (source, size, magnitudes, scales, remainder, remaining, n, results[0].shape[-1])
    kernel = jit.load(_CLUSTER, "tiled_cluster", CLUSTER=cluster, SIDE=_SIDES[cluster])
    kernel.launch(
        batch * cluster, _THREADS, *inputs, *results, shared=_SHARED_BYTES, cluster=cluster
    )
    return remainder


def shrink_on_grid(
    a: Tensor, remaining: int, magnitudes: Tensor, scales: Tensor, *results: Tensor
) -> Tensor:
    batch, n, _ = a.shape
    side, padded = -(-n // _TILE), results[0].shape[-1]
    team, at_once = choose_team(batch, n, remaining, jit.device_limits(a.device).sm_count)
    beyond = max(0, _tiles(side) - team * (_IN_REGISTERS + _IN_SHARED))
    overflow = a.new_empty(at_once, beyond, _TILE, _TILE)
    boxes = a.new_empty(at_once, 2 * _mail_floats(side, team))
    remainder = a.new_empty(batch, remaining, remaining)
    kernel = jit.load(_GRID, "tiled_grid", LETTERS=-(-side // 16), IN_SHARED=_IN_SHARED)
    tensors = (a, magnitudes, scales, remainder, *results)
    for part in zip(*(tensor.split(at_once) for tensor in tensors), strict=True):
        scratch = (overflow, beyond, boxes.zero_(), boxes.shape[1])
        arguments = (*part, n, padded, remaining, *scratch)
        grid = (team, len(part[0]))
        kernel.launch(grid, _THREADS, *arguments, shared=_SHARED_BYTES, cooperative=True)
    return remainder


def _tiles(side: int) -> int:
    return side * (side + 1) // 2


def _mail_floats(side: int, team: int) -> int:
    return _TILE * side * (4 + side) + 4 * team

"""Launches tiled.cu, which takes an fp32 reduction down to what one cluster can hold."""

from pathlib import Path

from torch import Tensor

from kernelcup.kernels import jit

_SOURCE = Path(__file__).with_name("tiled.cu")
_THREADS, _TILE = 256, 64
_HELD_TILES, _SHARED_TILES = 8, 13  # of a block: in registers, and in shared memory
_SHARED_BYTES = 232448


def choose_team(batch: int, n: int, remaining: int, sm_count: int) -> tuple[int, int]:
    """The blocks for a matrix, and the matrices in a launch. Rounds are few, and then even."""
    side = -(-n // _TILE)
    rounds = -(-batch // (sm_count // side))
    at_once = -(-batch // rounds)
    return min(sm_count // at_once, _tiles(remaining // _TILE)), at_once


def largest_order(sm_count: int) -> int:
    """Each slice of rows needs an SM."""
    return _TILE * sm_count


def shrink(
    a: Tensor, remaining: int, magnitudes: Tensor, scales: Tensor, *results: Tensor
) -> Tensor:
    """The last `remaining` rows and columns of scaled `a`, once the others are in `results`."""
    batch, n, _ = a.shape
    side, padded = -(-n // _TILE), results[0].shape[-1]
    team, at_once = choose_team(batch, n, remaining, jit.device_limits(a.device).sm_count)
    beyond = max(0, _tiles(side) - team * (_HELD_TILES + _SHARED_TILES))
    overflow = a.new_empty(at_once, beyond, _TILE, _TILE)
    boxes = a.new_empty(at_once, 2 * _mail_floats(side, team))
    remainder = a.new_empty(batch, remaining, remaining)
    kernel = jit.load(_SOURCE, "tiled", LETTERS=-(-side // 16), SHARED_TILES=_SHARED_TILES)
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

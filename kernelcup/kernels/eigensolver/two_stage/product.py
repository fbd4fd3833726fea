"""Products of matrices whose entries are at most 1, to fp32's accuracy on the fp16 tensor cores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels import jit, triton_launch

_SCALE = tl.constexpr(2.0**14)  # keeps low halves clear of underflow
_GROUP = tl.constexpr(8)  # rows of tiles that go together, so that a wave's operands stay in L2
_SPLIT_WIDTH, _TILE, _STAGES = 1024, 128, 3


@triton.jit
def _split(x: tl.tensor, halves: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr) -> None:
    matrix = tl.program_id(1).to(tl.int64)
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    scaled = tl.load(x + matrix * count + at) * _SCALE
    high = scaled.to(tl.float16)
    tl.store(halves + 2 * matrix * count + at, high)
    tl.store(halves + (2 * matrix + 1) * count + at, (scaled - high.to(tl.float32)).to(tl.float16))


@triton.jit
def _multiply(
    left: tl.tensor,
    right: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    start = tl.program_id(2).to(tl.int64) * n * n
    rows = (tl.program_id(1) * _GROUP + tl.program_id(0) % _GROUP) * TILE
    if rows >= n:
        return
    rows += tl.arange(0, TILE)[:, None]
    columns = tl.program_id(0) // _GROUP * TILE + tl.arange(0, TILE)[None, :]
    left += 2 * start + rows % n * n + tl.arange(0, DEPTH)[None, :]
    right += 2 * start + columns % n * n + tl.arange(0, DEPTH)[:, None]
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, n, DEPTH):
        # The tensor cores truncate, so each step's sum starts afresh, small terms first.
        left_high, right_high = tl.load(left + k), tl.load(right + k)
        part = tl.dot(tl.load(left + n * n + k), right_high)
        part = tl.dot(left_high, tl.load(right + n * n + k), part)
        total += tl.dot(left_high, right_high, part)
    tl.store(
        out + start + rows * n + columns, total / (_SCALE * _SCALE), (rows < n) & (columns < n)
    )


def split(x: Tensor, space: Tensor) -> Tensor:
    """The two halves of `x` [B, n, n], written over `space`, which is like it. 32 divides n."""
    count, halves = x[0].numel(), space.view(torch.float16)
    triton_launch.run(_split, (count // _SPLIT_WIDTH, len(x)), x, halves, count, _SPLIT_WIDTH)
    return halves


def multiply(left: Tensor, right: Tensor, out: Tensor) -> None:
    """out = L·Rᵀ, from the halves of L and R."""
    batch, n, _ = out.shape
    has_room = jit.current_gpu().arch.shared_per_block >= _STAGES * 4 * _TILE * 64 * left.itemsize
    depth, tiles = 64 if has_room and n % 64 == 0 else 32, triton.cdiv(n, _TILE)
    grid = (_GROUP.value * tiles, triton.cdiv(tiles, _GROUP.value), batch)
    arguments = (left, right, out, n, _TILE, depth)
    triton_launch.run(_multiply, grid, *arguments, num_warps=8, num_stages=_STAGES)

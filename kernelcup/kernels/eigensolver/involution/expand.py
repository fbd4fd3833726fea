"""Multiplies the reflectors out: Qᵀ = N·Vᵀ − I, where N·G = V and G is the lower half of VᵀV.

V is exact in fp16, since any V gives an orthogonal product. G and N are kept as pairs of fp16
numbers, so Q is orthogonal to about fp32's accuracy with no refinement. All three are triangular,
which makes the three kernels together little more work than one full product.
"""

from pathlib import Path

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels import jit, triton_launch
from kernelcup.kernels.eigensolver.involution.tiles import (
    BLOCK,
    TILE,
    precise_dot,
    split,
    square_place,
    tile,
    triangle_place,
)


@triton.jit
def _gram(v: tl.tensor, high: tl.tensor, low: tl.tensor, diagonal: tl.tensor, size: int) -> None:
    matrix, i, j = triangle_place(size // BLOCK)
    v += matrix * size * size
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    # From the bottom up: the tensor cores truncate their sums, so the large terms come last.
    for step in range(size // BLOCK - i):
        k = size - (step + 1) * BLOCK
        left = tl.load(v + tile(k, i * BLOCK, size, BLOCK, BLOCK))
        total = tl.dot(tl.trans(left), tl.load(v + tile(k, j * BLOCK, size, BLOCK, BLOCK)), total)
    if i == j:
        diagonal += (matrix * size + i * BLOCK) * BLOCK
        tl.store(diagonal + tile(0, 0, BLOCK, BLOCK, BLOCK), total)
    else:
        own = matrix * size * size + tile(i * BLOCK, j * BLOCK, size, BLOCK, BLOCK)
        total_high, total_low = split(total)
        tl.store(high + own, total_high)
        tl.store(low + own, total_low)


@triton.jit
def _solve(
    v: tl.tensor,
    g_high: tl.tensor,
    g_low: tl.tensor,
    inverses: tl.tensor,
    n_high: tl.tensor,
    n_low: tl.tensor,
    size: int,
) -> None:
    """The rows of N are independent: a program takes 64, from the diagonal leftwards."""
    count = size // BLOCK
    matrix = (tl.program_id(0) // count).to(tl.int64)
    i = count - 1 - tl.program_id(0) % count
    base = matrix * size * size
    for step in range(i + 1):
        j = i - step
        own = base + tile(i * BLOCK, j * BLOCK, size, BLOCK, BLOCK)
        given = tl.load(v + own)
        inverse = tl.load(
            inverses + matrix * size * BLOCK + tile(j * BLOCK, 0, BLOCK, BLOCK, BLOCK)
        )
        total = tl.zeros((BLOCK, BLOCK), tl.float32)
        for k in range(j + 1, i + 1):
            left = base + tile(i * BLOCK, k * BLOCK, size, BLOCK, BLOCK)
            right = base + tile(k * BLOCK, j * BLOCK, size, BLOCK, BLOCK)
            left_high, right_high = tl.load(n_high + left), tl.load(g_high + right)
            total = tl.dot(tl.load(n_low + left), right_high, total)
            total = tl.dot(left_high, tl.load(g_low + right), total)
            total = tl.dot(left_high, right_high, total)
        high, low = split(precise_dot(given.to(tl.float32) - total, inverse))
        tl.store(n_high + own, high)
        tl.store(n_low + own, low)
        tl.debug_barrier()


@triton.jit
def _product(
    v: tl.tensor,
    n_high: tl.tensor,
    n_low: tl.tensor,
    places: tl.tensor,
    vectors: tl.tensor,
    rounded: tl.tensor,
    n: int,
    size: int,
) -> None:
    matrix, i, j = square_place(size // TILE)
    base = matrix * size * size
    rows, columns = i * TILE + tl.arange(0, TILE), j * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, (tl.minimum(i, j) + 1) * TILE, BLOCK):
        left = base + tile(i * TILE, k, size, TILE, BLOCK)
        right = tl.load(v + base + tile(j * TILE, k, size, TILE, BLOCK), columns[:, None] >= k, 0)
        total = tl.dot(tl.load(n_low + left, rows[:, None] >= k, 0), tl.trans(right), total)
        total = tl.dot(tl.load(n_high + left, rows[:, None] >= k, 0), tl.trans(right), total)
    total -= tl.where(rows[:, None] == columns[None, :], 1.0, 0.0)
    targets = tl.load(places + matrix * size + rows)[:, None]
    inside = (targets < n) & (columns[None, :] < n)
    tl.store(vectors + matrix * n * n + targets * n + columns[None, :], total, inside)
    tl.store(rounded + base + targets * size + columns[None, :], total.to(tl.float16))


def expand(v: Tensor, places: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Qᵀ in fp32, and padded in fp16, with eigenvector k in row places[k]."""
    batch, size, _ = v.shape
    width = BLOCK.value
    count = size // width
    g_high, g_low, n_high, n_low = (torch.empty_like(v) for _ in range(4))
    inverses = v.new_empty(batch, size, width, dtype=torch.float32)
    invert_diagonal = jit.load(Path(__file__).with_name("invert_diagonal.cu"), "invert_diagonal")

    triton_launch.run(_gram, (batch * count * (count + 1) // 2,), v, g_high, g_low, inverses, size)
    invert_diagonal.launch(batch * count, width, inverses)
    triton_launch.run(
        _solve, (batch * count,), v, g_high, g_low, inverses, n_high, n_low, size, num_stages=2
    )
    vectors, rounded = v.new_empty(batch, n, n, dtype=torch.float32), g_high
    triton_launch.run(
        _product,
        (batch * (size // TILE.value) ** 2,),
        v,
        n_high,
        n_low,
        places,
        vectors,
        rounded,
        n,
        size,
        num_warps=8,
        num_stages=2,
    )
    return vectors, rounded

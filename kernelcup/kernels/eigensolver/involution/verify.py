"""Measures the residual and the reconstruction of every matrix, in the gates' own norm.

Each is one fp16 product whose tiles are reduced to sums of magnitudes and never stored. Q is
orthogonal by construction, so Q·L·Qᵀ is ±(2·P − I) with P the projector on the smaller eigenspace:
a symmetric product of at most n/2 terms.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels import triton_launch
from kernelcup.kernels.eigensolver.involution.tiles import (
    BLOCK,
    TILE,
    square_place,
    tile,
    triangle_place,
)

# The gates, in units of n·2⁻²³·‖A‖₁.
RESIDUAL_UNITS = tl.constexpr(200)
RECONSTRUCTION_UNITS = tl.constexpr(400)


@triton.jit
def _residual(a: tl.tensor, q: tl.tensor, negatives: tl.tensor, sums: tl.tensor, size: int) -> None:
    matrix, i, j = square_place(size // TILE)
    a += matrix * size * size
    q += matrix * size * size
    rows = i * TILE + tl.arange(0, TILE)
    minus_values = tl.where(rows < tl.load(negatives + matrix), 1.0, -1.0)
    total = tl.load(q + tile(i * TILE, j * TILE, size, TILE, TILE)) * minus_values[:, None]
    for k in range(0, size, BLOCK):
        left = tl.load(q + tile(i * TILE, k, size, TILE, BLOCK))
        total = tl.dot(left, tl.trans(tl.load(a + tile(j * TILE, k, size, TILE, BLOCK))), total)
    tl.atomic_add(
        sums + matrix * size + rows, tl.sum(tl.abs(total), 1) / RESIDUAL_UNITS, sem="relaxed"
    )


@triton.jit
def _reconstruction(
    a: tl.tensor, q: tl.tensor, negatives: tl.tensor, sums: tl.tensor, size: int
) -> None:
    matrix, i, j = triangle_place(size // TILE)
    q += matrix * size * size
    rank = tl.load(negatives + matrix)
    fewer = 2 * rank <= size
    first, end = tl.where(fewer, 0, rank), tl.where(fewer, rank, size)
    given = tl.load(a + matrix * size * size + tile(i * TILE, j * TILE, size, TILE, TILE))
    rows, columns = i * TILE + tl.arange(0, TILE), j * TILE + tl.arange(0, TILE)
    identity = tl.where(rows[:, None] == columns[None, :], 1.0, 0.0)
    total = (given.to(tl.float32) * tl.where(fewer, 1.0, -1.0) - identity) / 2
    for k in range(first, end, BLOCK):
        inside = (k + tl.arange(0, BLOCK) < end)[:, None]
        left = tl.load(q + tile(k, i * TILE, size, BLOCK, TILE), inside, 0)
        right = tl.load(q + tile(k, j * TILE, size, BLOCK, TILE), inside, 0)
        total = tl.dot(tl.trans(left), right, total)
    sums += matrix * size
    errors = tl.abs(total) * (2 / RECONSTRUCTION_UNITS)
    tl.atomic_add(sums + rows, tl.sum(errors, 1), sem="relaxed")
    if i != j:
        tl.atomic_add(sums + columns, tl.sum(errors, 0), sem="relaxed")


def gate_share(a: Tensor, column_norms: Tensor, q_transposed: Tensor, negatives: Tensor) -> Tensor:
    """The larger share of the two gates, where L is `negatives` times −1 and then +1."""
    batch, size, _ = a.shape
    count = size // TILE.value
    allowance = column_norms.amax(dim=-1) * (column_norms.shape[-1] * 2.0**-23)
    sums = a.new_zeros(2, batch, size, dtype=torch.float32)
    operands = (a, q_transposed, negatives)
    triton_launch.run(_residual, (batch * count * count,), *operands, sums[0], size, num_warps=8)
    triton_launch.run(
        _reconstruction, (batch * count * (count + 1) // 2,), *operands, sums[1], size
    )
    return sums.amax(dim=(0, 2)) / allowance

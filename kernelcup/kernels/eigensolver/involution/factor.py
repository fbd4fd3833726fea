"""The signed Cholesky factorisation, left-looking, in panels of 64 columns.

A panel is three launches. The first subtracts the earlier panels from its diagonal block, and
factor_diagonal.cu does the sequential part on that. Then a program for each block below subtracts
the earlier panels too, and multiplies by the diagonal block's inverse.
"""

from pathlib import Path

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels import jit, triton_launch
from kernelcup.kernels.eigensolver.clear import zeros
from kernelcup.kernels.eigensolver.involution.tiles import BLOCK, TILE, precise_dot, tile

_ROUND, _FACTOR_DIAGONAL = (
    Path(__file__).with_name(f"{name}.cu") for name in ("round_and_mirror", "factor_diagonal")
)


@triton.jit
def _symmetric_block(a: tl.tensor, n: int, row: int, column: int) -> tl.tensor:
    """A block, on or below the diagonal, of the padded symmetric matrix."""
    i, j = (row + tl.arange(0, BLOCK))[:, None], (column + tl.arange(0, BLOCK))[None, :]
    block = tl.load(a + i * n + j, (i < n) & (j < n), 0)
    if row == column:
        block = tl.where(i < j, tl.trans(block), block)
        block = tl.where((i == j) & (i >= n), 1, block)
    return block


@triton.jit
def _earlier_panels(v: tl.tensor, signs: tl.tensor, size: int, row: int, column: int) -> tl.tensor:
    """A block of C·S·Cᵀ, over the columns of C to its left."""
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(column // BLOCK):
        left = tl.load(v + tile(row, k * BLOCK, size, BLOCK, BLOCK))
        right = tl.load(v + tile(column, k * BLOCK, size, BLOCK, BLOCK))
        sign = tl.load(signs + k * BLOCK + tl.arange(0, BLOCK)).to(tl.float16)
        total = tl.dot(left * sign[None, :], tl.trans(right), total)
    return total


@triton.jit
def _diagonal(
    a: tl.tensor, v: tl.tensor, signs: tl.tensor, blocks: tl.tensor, n: int, size: int, start: int
) -> None:
    matrix = tl.program_id(0).to(tl.int64)
    earlier = _earlier_panels(v + matrix * size * size, signs + matrix * size, size, start, start)
    block = _symmetric_block(a + matrix * n * n, n, start, start) - earlier
    tl.store(blocks + matrix * BLOCK * BLOCK + tile(0, 0, BLOCK, BLOCK, BLOCK), block)


@triton.jit
def _panel(
    packed: tl.tensor, v: tl.tensor, signs: tl.tensor, inverses: tl.tensor, size: int, start: int
) -> None:
    count = (size - start) // BLOCK - 1
    matrix = (tl.program_id(0) // count).to(tl.int64)
    row = start + (tl.program_id(0) % count + 1) * BLOCK
    v += matrix * size * size
    own = tile(row, start, size, BLOCK, BLOCK)
    given = tl.load(packed + matrix * size * size + own)
    block = given.to(tl.float32) - _earlier_panels(v, signs + matrix * size, size, row, start)
    inverse = tl.load(inverses + matrix * BLOCK * BLOCK + tile(0, 0, BLOCK, BLOCK, BLOCK))
    tl.store(v + own, precise_dot(block, tl.trans(inverse)).to(tl.float16))


def factor(a: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The padded fp16 matrix, its 1-norm by column, the reflectors C + √2·I, and the signs."""
    batch, n, _ = a.shape
    size, width = n + -n % TILE.value, BLOCK.value
    count = size // width
    packed = a.new_empty(batch, size, size, dtype=torch.float16)
    sums = zeros(a, batch, size, dtype=torch.float32)
    kernel = jit.load(_ROUND, "round_and_mirror")
    kernel.launch(batch * count * (count + 1) // 2, 256, a, packed, sums, n, size)

    v, signs = torch.empty_like(packed), a.new_empty(batch, size)
    blocks = a.new_empty(batch, width, width)
    factor_diagonal = jit.load(_FACTOR_DIAGONAL, "factor_diagonal")
    for start in range(0, size, width):
        triton_launch.run(_diagonal, (batch,), a, v, signs, blocks, n, size, start)
        factor_diagonal.launch(batch, 2 * width, blocks, v, signs, size, start)
        if below := (size - start) // width - 1:
            triton_launch.run(_panel, (batch * below,), packed, v, signs, blocks, size, start)
    return packed, sums, v, signs

"""What the involution path's Triton kernels share.

They work on fp16 matrices [batch, size, size], padded with the identity to a multiple of TILE. A
triangular one is written only in its lower BLOCK×BLOCK blocks. Programs are numbered matrix by
matrix, so that those that share operands run together and find them in L2.
"""

import triton
import triton.language as tl

BLOCK = tl.constexpr(64)
TILE = tl.constexpr(128)


@triton.jit
def square_place(count: int) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's matrix, row and column, with count×count programs to a matrix."""
    place = tl.program_id(0) % (count * count)
    return (tl.program_id(0) // (count * count)).to(tl.int64), place // count, place % count


@triton.jit
def triangle_place(count: int) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The same, with programs for the lower triangle alone: rows i and count − 1 − i pair up."""
    total = count * (count + 1) // 2
    row, column = tl.program_id(0) % total // (count + 1), tl.program_id(0) % total % (count + 1)
    folded = column > row
    matrix = (tl.program_id(0) // total).to(tl.int64)
    return matrix, tl.where(folded, count - 1 - row, row), tl.where(folded, count - column, column)


@triton.jit
def tile(row: int, column: int, size: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """The offsets of the tile whose corner is at this row and column."""
    return (tl.arange(0, ROWS) + row)[:, None] * size + (tl.arange(0, COLUMNS) + column)[None, :]


@triton.jit
def split(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two fp16 numbers whose sum is x to about 22 bits."""
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def precise_dot(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    x_high, x_low = split(x)
    y_high, y_low = split(y)
    return tl.dot(x_high, y_high, tl.dot(x_high, y_low, tl.dot(x_low, y_high)))

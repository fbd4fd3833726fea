"""One Newton–Schulz step on fp16 rows Y: Y + E·Y in fp32, with E = (I − Y·Yᵀ)/2.

E is formed in fp32 and is small, so storing it in fp16 loses nothing that matters. The step also
removes the symmetric half of the rounding errors in Y, which lowers the eigen-residual.

To be a bare product, the second kernel multiplies by E with ones on its diagonal. E's own diagonal,
which fp16 would lose beside those, then scales the rows: the difference is of second order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _defect(
    vectors: tl.tensor,
    mixing: tl.tensor,
    stretch: tl.tensor,
    padded: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A program computes one tile of a symmetric pair, and stores its mirror image too."""
    side = tl.cdiv(padded, TILE)
    tiles = side * (side + 1) // 2
    index = (tl.program_id(0) // tiles).to(tl.int64)
    # Pairing each tile row with the next side/2 of them, cyclically, meets every pair once.
    down = tl.program_id(0) % tiles % side
    across = (down + tl.program_id(0) % tiles // side) % side
    rows, columns = down * TILE + tl.arange(0, TILE), across * TILE + tl.arange(0, TILE)
    depth = tl.arange(0, DEPTH)[None, :]
    vectors += index * padded * padded
    mixing += index * padded * padded
    left = vectors + (rows % padded)[:, None] * padded + depth
    right = vectors + (columns % padded)[:, None] * padded + depth
    gram = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, padded, DEPTH):
        inside = depth < padded - start
        gram = tl.dot(
            tl.load(left + start, inside, 0.0), tl.load(right + start, inside, 0.0).T, gram
        )
    diagonal = rows[:, None] == columns[None, :]
    tile = tl.where(diagonal, 1.0, -0.5 * gram).to(tl.float16)
    inside = (rows < padded)[:, None] & (columns < padded)[None, :]
    tl.store(mixing + rows[:, None] * padded + columns[None, :], tile, inside)
    if down == across:
        squares = tl.sum(tl.where(diagonal, gram, 0.0), 1)
        tl.store(stretch + index * padded + rows, 1.5 - 0.5 * squares, rows < padded)
    else:
        tl.store(mixing + rows[:, None] + columns[None, :] * padded, tile, inside)


@triton.jit
def _correct(
    vectors: tl.tensor,
    mixing: tl.tensor,
    stretch: tl.tensor,
    out: tl.tensor,
    padded: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    down, across = tl.cdiv(padded, ROWS), tl.cdiv(padded, COLUMNS)
    index = (tl.program_id(0) // (down * across)).to(tl.int64)
    rows = tl.program_id(0) // across % down * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    depth = tl.arange(0, DEPTH)
    left = mixing + index * padded * padded + rows % padded * padded + depth[None, :]
    right = vectors + index * padded * padded + depth[:, None] * padded + columns
    factors = tl.load(stretch + index * padded + rows % padded)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, padded, DEPTH):
        inside = depth < padded - start
        e = tl.load(left + start, inside[None, :], 0.0)
        y = tl.load(right + start * padded, inside[:, None] & (columns < padded), 0.0)
        sums = tl.dot(e, y, sums)
    target = out + index * padded * padded + rows * padded + columns
    tl.store(target, sums * factors, (rows < padded) & (columns < padded), cache_modifier=".cs")


def polished(vectors: Tensor, scratch: Tensor) -> Tensor:
    """Both are contiguous fp16 [B, P, P]; the result is fp32."""
    batch, padded, _ = vectors.shape
    out = torch.empty_like(vectors, dtype=torch.float32)
    stretch = out.new_empty(batch, padded)
    side = triton.cdiv(padded, 128)
    _defect[(batch * side * (side + 1) // 2,)](
        vectors, scratch, stretch, padded, 128, 64, num_warps=4, num_stages=3
    )
    _correct[(batch * side * side,)](
        vectors, scratch, stretch, out, padded, 128, 128, 64, num_warps=4, num_stages=3
    )
    return out

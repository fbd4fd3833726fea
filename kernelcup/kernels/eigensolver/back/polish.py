"""One Newton–Schulz step on fp16 rows Y: Y + E·Y in fp32, with E = (I − Y·Yᵀ)/2.

E is formed in fp32 and is small, so storing it in fp16 loses nothing that matters. The step also
removes the symmetric half of the rounding errors in Y, which lowers the eigen-residual.
"""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _defect(
    vectors: tl.tensor,
    defect: tl.tensor,
    padded: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A program computes one tile of the lower triangle, and stores its mirror image too."""
    side = tl.cdiv(padded, TILE)
    tiles = side * (side + 1) // 2
    matrix = (tl.program_id(0) // tiles).to(tl.int64) * padded * padded
    # Pairing each tile row with the next side/2 of them, cyclically, meets every pair once.
    down = tl.program_id(0) % tiles % side
    across = (down + tl.program_id(0) % tiles // side) % side
    rows, columns = down * TILE + tl.arange(0, TILE), across * TILE + tl.arange(0, TILE)
    depth = tl.arange(0, DEPTH)[None, :]
    left = vectors + matrix + (rows % padded)[:, None] * padded + depth
    right = vectors + matrix + (columns % padded)[:, None] * padded + depth
    gram = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, padded, DEPTH):
        inside = depth < padded - start
        gram = tl.dot(
            tl.load(left + start, inside, 0.0), tl.load(right + start, inside, 0.0).T, gram
        )
    tile = (tl.where(rows[:, None] == columns[None, :], 0.5, 0.0) - 0.5 * gram).to(tl.float16)
    inside = (rows < padded)[:, None] & (columns < padded)[None, :]
    tl.store(defect + matrix + rows[:, None] * padded + columns[None, :], tile, inside)
    if down != across:
        tl.store(defect + matrix + rows[:, None] + columns[None, :] * padded, tile, inside)


@triton.jit
def _correct(
    vectors: tl.tensor,
    defect: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    padded: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    down, across = tl.cdiv(n, ROWS), tl.cdiv(n, COLUMNS)
    index = (tl.program_id(0) // (down * across)).to(tl.int64)
    rows = tl.program_id(0) // across % down * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    depth = tl.arange(0, DEPTH)
    vectors += index * padded * padded
    left = defect + index * padded * padded + rows % padded * padded + depth[None, :]
    right = vectors + depth[:, None] * padded + columns
    sums = tl.load(vectors + rows % padded * padded + columns, columns < padded, 0.0).to(tl.float32)
    for start in range(0, padded, DEPTH):
        inside = depth < padded - start
        e = tl.load(left + start, inside[None, :], 0.0)
        y = tl.load(right + start * padded, inside[:, None] & (columns < padded), 0.0)
        sums = tl.dot(e, y, sums)
    tl.store(out + index * n * n + rows * n + columns, sums, (rows < n) & (columns < n))


def defect(vectors: Tensor, scratch: Tensor, config: tuple[int, ...] | None = None) -> None:
    batch, padded, _ = vectors.shape
    tile, depth, stages, warps = config or ((128, 64, 3, 4) if padded > 384 else (64, 64, 3, 4))
    side = triton.cdiv(padded, tile)
    _defect[(batch * side * (side + 1) // 2,)](
        vectors, scratch, padded, tile, depth, num_warps=warps, num_stages=stages
    )


def correct(
    vectors: Tensor, scratch: Tensor, out: Tensor, config: tuple[int, ...] | None = None
) -> None:
    batch, padded, _ = vectors.shape
    n = out.shape[-1]
    rows, columns, depth, stages, warps = config or (
        (128, 128, 64, 3, 8) if padded > 384 else (64, 64, 64, 3, 4)
    )
    _correct[(batch * triton.cdiv(n, rows) * triton.cdiv(n, columns),)](
        vectors, scratch, out, n, padded, rows, columns, depth, num_warps=warps, num_stages=stages
    )

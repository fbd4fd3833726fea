"""Applies the folded panels to the eigenvectors, in place: Y ← Y − (Y·Vᵀ)·U, last panel first.

Eigenvectors are rows of Y and independent of each other, so a program takes a slab of them through
every panel in one launch, and the slab stays in L2. One sweep over the columns subtracts a panel
and gathers Y·Vᵀ for the next from the fresh tile, as attention chains its two products.
"""

import triton
import triton.language as tl
from torch import Tensor

PANEL = tl.constexpr(128)
# fp32 operands are split into two fp16 at this scale, which keeps the low half clear of underflow.
_SPLIT_SCALE = tl.constexpr(256.0)


@triton.jit
def _split(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    scaled = x * _SPLIT_SCALE
    high = scaled.to(tl.float16)
    return high, (scaled - high.to(tl.float32)).to(tl.float16)


@triton.jit
def _add_product(sums: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float16:
        sums = tl.dot(a, b, sums)
    else:
        # Small terms first, and `sums` last, outside the tensor cores, which truncate.
        a_high, a_low = _split(a)
        b_high, b_low = _split(b)
        product = tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high)))
        sums += product * (1 / (_SPLIT_SCALE * _SPLIT_SCALE))
    return sums


@triton.jit
def _reflect(
    vectors: tl.tensor,
    reflectors: tl.tensor,
    folded: tl.tensor,
    padded: tl.tensor,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    slabs = tl.cdiv(padded, ROWS)
    matrix = (tl.program_id(0) // slabs).to(tl.int64) * padded * padded
    rows = tl.program_id(0) % slabs * ROWS + tl.arange(0, ROWS)[:, None]
    members, columns = tl.arange(0, PANEL)[:, None], tl.arange(0, TILE)[None, :]
    vectors, reflectors, folded = vectors + matrix, reflectors + matrix, folded + matrix
    in_slab, in_panel = rows * padded + columns, members * padded + columns
    dtype = vectors.dtype.element_ty

    weights = tl.zeros((ROWS, PANEL), dtype)  # −Y·Vᵀ of the panel that is yet to be subtracted
    panels = tl.cdiv(padded, PANEL)
    for done in range(panels):
        first = (panels - 1 - done) * PANEL
        sums = tl.zeros((ROWS, PANEL), tl.float32)
        for start in tl.range(first, tl.minimum(first + PANEL, padded), TILE, num_stages=STAGES):
            inside = columns < padded - start
            y = tl.load(vectors + start + in_slab, inside & (rows < padded), 0.0)
            v_at = reflectors + (first * padded + start)
            v = tl.load(v_at + in_panel, inside & (members < padded - first), 0.0)
            sums = _add_product(sums, y, v.T)
        for start in tl.range(first + PANEL, padded, TILE, num_stages=STAGES):
            inside = columns < padded - start
            y = tl.load(vectors + start + in_slab, inside & (rows < padded), 0.0)
            u_at = folded + ((first + PANEL) * padded + start)
            u = tl.load(u_at + in_panel, inside & (members < padded - first - PANEL), 0.0)
            v = tl.load(reflectors + (first * padded + start) + in_panel, inside, 0.0)
            y = _add_product(y.to(tl.float32), weights, u).to(dtype)
            tl.store(vectors + start + in_slab, y, inside & (rows < padded))
            sums = _add_product(sums, y, v.T)
        weights = (-sums).to(dtype)
        tl.debug_barrier()  # The next sweep reads what other threads stored in this one.
    for start in tl.range(0, padded, TILE, num_stages=STAGES):
        inside = columns < padded - start
        y = tl.load(vectors + start + in_slab, inside & (rows < padded), 0.0)
        u = tl.load(folded + start + in_panel, inside & (members < padded), 0.0)
        y = _add_product(y.to(tl.float32), weights, u).to(dtype)
        tl.store(vectors + start + in_slab, y, inside & (rows < padded))


def reflect(
    vectors: Tensor, reflectors: Tensor, folded: Tensor, config: tuple[int, ...] | None = None
) -> None:
    """All three are contiguous [B, P, P], of one type."""
    batch, padded, _ = vectors.shape
    if config is None:
        config = (64, 64, 2, 4) if vectors.element_size() == 2 else (64, 32, 1, 4)
    rows, tile, stages, warps = config
    _reflect[(batch * triton.cdiv(padded, rows),)](
        vectors, reflectors, folded, padded, rows, tile, stages, num_warps=warps, num_stages=stages
    )

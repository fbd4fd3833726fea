"""The eigen-residual of each matrix, on the tensor cores: cheap enough to check a fast phase.

A job forms one tile of QᵀA − LQᵀ and keeps only its rows' absolute sums. A goes in as two fp16
halves, since one would hide the error of the solver's own rounding of it. Q is rounded to fp16,
which adds about 3e-4 in quadrature. Usually few matrices are wanted, so the grid is persistent and
deals out the jobs of those alone.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels import jit, triton_launch

_SCAN = tl.constexpr(1024)  # matrices whose flags a program reads at once


@triton.jit
def _lower(
    a: tl.tensor, rows: tl.tensor, columns: tl.tensor, n: tl.tensor, STRICTLY: tl.constexpr
) -> tl.tensor:
    """A tile of A's lower triangle. Masking after the load keeps the load wide."""
    tile = tl.load(
        a + rows[:, None] * n + columns[None, :], (rows < n)[:, None] & (columns < n)[None, :], 0.0
    )
    return tl.where(rows[:, None] >= columns[None, :] + STRICTLY, tile, 0.0)


@triton.jit
def _column_norms(
    a: tl.tensor,
    scale: tl.tensor,
    first: tl.tensor,
    n: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    own, depth = first + tl.arange(0, TILE), tl.arange(0, DEPTH)
    across = tl.zeros((TILE, DEPTH), tl.float32)
    for start in tl.range(0, tl.minimum(first + TILE, n), DEPTH, num_stages=3):
        across += tl.abs(_lower(a, own, start + depth, n, 1) * scale)
    down = tl.zeros((DEPTH, TILE), tl.float32)
    for start in tl.range(first, n, DEPTH, num_stages=3):
        down += tl.abs(_lower(a, start + depth, own, n, 0) * scale)
    return tl.sum(across, 1) + tl.sum(down, 0)


@triton.jit
def _halves(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def _tile_residuals(
    a: tl.tensor,
    scale: tl.tensor,
    values: tl.tensor,
    vectors: tl.tensor,
    stride: tl.tensor,
    first: tl.tensor,
    n: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Over a tile of components from `first`. `vectors` is a column of pointers to vectors."""
    components, depth = first + tl.arange(0, TILE), tl.arange(0, DEPTH)
    product = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, tl.minimum(first + TILE, n), DEPTH):
        k = start + depth
        q = tl.load(vectors + k[None, :] * stride, (k < n)[None, :], 0.0).to(tl.float16)
        high, low = _halves(_lower(a, components, k, n, 1) * scale)
        product = tl.dot(q, high.T, product)
        product = tl.dot(q, low.T, product)
    for start in range(first, n, DEPTH):
        k = start + depth
        q = tl.load(vectors + k[None, :] * stride, (k < n)[None, :], 0.0).to(tl.float16)
        high, low = _halves(_lower(a, k, components, n, 0) * scale)
        product = tl.dot(q, high, product)
        product = tl.dot(q, low, product)
    # The same rounded Q on both sides, so that its error is weighed by A − l, not by A.
    q = tl.load(vectors + components[None, :] * stride, (components < n)[None, :], 0.0)
    return tl.sum(tl.abs(product - (values * scale)[:, None] * q.to(tl.float16).to(tl.float32)), 1)


@triton.jit(do_not_specialize=["batch"])
def _partial_sums(
    a: tl.tensor,
    scales: tl.tensor,
    values: tl.tensor,
    vectors: tl.tensor,
    wanted: tl.tensor,
    sums: tl.tensor,
    batch: tl.tensor,
    n: tl.tensor,
    values_stride: tl.tensor,
    matrix_stride: tl.tensor,
    component_stride: tl.tensor,
    vector_stride: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """sums[b, t, j] is the part of residual j in tile t; sums[b, tiles, j] is ‖A's column j‖₁."""
    tiles = tl.cdiv(n, TILE)
    jobs = tiles * (tiles + 1)
    for base in range(0, batch, _SCAN):
        scanned = base + tl.arange(0, _SCAN)
        chosen = tl.load(wanted + scanned, scanned < batch, 0).to(tl.int32)
        ranks = tl.cumsum(chosen)
        for job in range(tl.program_id(0), tl.sum(chosen) * jobs, tl.num_programs(0)):
            index = (base + tl.sum((ranks <= job // jobs).to(tl.int32))).to(tl.int64)
            part, own = job % jobs // tiles, job % tiles * TILE + tl.arange(0, TILE)
            matrix, scale = a + index * n * n, tl.load(scales + index)
            if part == tiles:
                total = _column_norms(matrix, scale, job % tiles * TILE, n, TILE, DEPTH)
            else:
                own_values = tl.load(values + index * values_stride + own % n)
                starts = vectors + index * matrix_stride + (own % n)[:, None] * vector_stride
                total = _tile_residuals(
                    matrix, scale, own_values, starts, component_stride, part * TILE, n, TILE, DEPTH
                )
            tl.store(sums + (index * (tiles + 1) + part) * n + own, total, own < n)


@triton.jit
def _worst(
    sums: tl.tensor,
    wanted: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    tiles: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    if not tl.load(wanted + index):
        tl.store(out + index, 0.0)
        return
    sums += index * (tiles + 1) * n
    residuals, norms = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
    for start in range(0, n, WIDTH):
        own = start + tl.arange(0, WIDTH)
        total = tl.zeros((WIDTH,), tl.float32)
        for part in range(tiles):
            total += tl.load(sums + part * n + own, own < n, 0.0)
        residuals = tl.maximum(residuals, tl.where(total == total, total, float("inf")))
        norms = tl.maximum(norms, tl.load(sums + tiles * n + own, own < n, 0.0))
    residual, norm = tl.max(residuals), tl.max(norms)
    ratio = residual / tl.where(residual == 0, 1.0, norm)
    tl.store(out + index, tl.where(ratio == ratio, ratio, float("inf")))


def relative_residuals(
    a: Tensor,
    scales: Tensor,
    values: Tensor,
    vectors: Tensor,
    wanted: Tensor | None = None,
) -> Tensor:
    """‖AQ − QL‖₁ / ‖A‖₁ for each matrix [B]: infinite in place of NaN, and 0 where not `wanted`.

    `a` is contiguous fp32, of which the lower triangle counts. `scales` [B] brings each matrix into
    fp16's range. `values` [B, n] are those of `a` itself, and `vectors` may have any strides.
    """
    batch, n, _ = a.shape
    tile, warps = (128, 8) if n > 384 else (64, 4)
    tiles = triton.cdiv(n, tile)
    sums, out = a.new_empty(batch, tiles + 1, n), a.new_empty(batch)
    if values.stride(1) != 1:
        values = values.contiguous()
    if wanted is None:
        wanted = a.new_ones(batch, dtype=torch.bool)
    programs = min(batch * tiles * (tiles + 1), jit.current_gpu().sm_count * (128 // tile) ** 2)
    triton_launch.run(
        _partial_sums,
        (programs,),
        *(a, scales, values, vectors, wanted, sums, batch, n, values.stride(0), *vectors.stride()),
        TILE=tile,
        DEPTH=32,
        num_warps=warps,
        num_stages=3,
    )
    triton_launch.run(_worst, (batch,), sums, wanted, out, n, tiles, 1024, num_warps=8)
    return out

"""Joins the partial results of split keys. One program takes one query of one head.

A part is a row of fp32: the weighted sum of values (padded to a power of two), the base-2 logit
that its weights are relative to, the weights' sum, and two unused floats that keep rows aligned.
"""

import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels.attention.tiles import tile_size

MAX_SPLITS = 128


@triton.jit(do_not_specialize=["splits"])
def _merge(
    parts: tl.tensor,
    out: tl.tensor,
    splits: int,
    DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    vector = tl.program_id(0).to(tl.int64)
    split, column = tl.arange(0, SPLITS), tl.arange(0, COLUMNS)
    part = parts + (vector * splits + split) * (COLUMNS + 4)
    results = tl.load(part[:, None] + column[None, :], split[:, None] < splits, other=0.0)
    largest = tl.load(part + COLUMNS, split < splits, other=float("-inf"))
    totals = tl.load(part + COLUMNS + 1, split < splits, other=0.0)

    shrink = tl.exp2(largest - tl.max(largest))
    total = tl.sum(totals * shrink)
    result = tl.sum(results * shrink[:, None], 0) / tl.where(total == 0, 1.0, total)
    tl.store(out + vector * DIM + column, result, column < DIM)


def merge(parts: Tensor, q: Tensor) -> Tensor:
    vectors, splits, width = parts.shape
    out = q.new_empty(q.shape)
    _merge[(vectors,)](parts, out, splits, q.shape[3], width - 4, tile_size(splits))
    return out

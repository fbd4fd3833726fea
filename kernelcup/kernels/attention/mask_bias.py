"""Turns a bool mask into the bias that torch's back ends add, and finds its empty rows.

Back ends disagree on a row with nothing to attend to, so such a row is shown the first key. Its
query is zeroed, since it may be padding that holds NaN, which would reach the gradients.
"""

import functools
import math
from collections.abc import Callable, Hashable

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.triton_launch import bind

ALIGNMENT = 16  # elements in a row of the memory-efficient back end's bias
_KEYS = 1024


@triton.jit(do_not_specialize=["rows", "first_row", "q_width"])
def _convert(
    mask: tl.tensor,
    bias: tl.tensor,
    sees: tl.tensor,
    q: tl.tensor,
    mask_strides: tl.tuple,
    rows: int,
    kv_len: int,
    width: int,
    first_row: int,
    q_width: tl.int64,
    KEYS: tl.constexpr,
) -> None:
    """A program takes one row, from its end, so that it comes to the first key last."""
    index = tl.program_id(0).to(tl.int64)
    row = index % rows
    mask += index // rows * mask_strides[0] + row * mask_strides[1]
    seen = tl.zeros((), tl.int32)
    for step in range(tl.cdiv(kv_len, KEYS)):
        key = (tl.cdiv(kv_len, KEYS) - 1 - step) * KEYS + tl.arange(0, KEYS)
        visible = tl.load(mask + key.to(tl.int64) * mask_strides[2], key < kv_len, other=0) != 0
        visible &= key <= first_row + row
        seen |= tl.max(visible.to(tl.int32))
        visible |= (key == 0) & (seen == 0)
        tl.store(bias + index * width + key, tl.where(visible, 0.0, float("-inf")), key < width)
    tl.store(sees + index, seen != 0)
    if seen == 0:
        for first in range(0, q_width, KEYS):
            column = first + tl.arange(0, KEYS)
            tl.store(q + index * q_width + column, 0.0, column < q_width)


@functools.lru_cache(256)
def _launcher(layout: Hashable, programs: int, *sizes: object) -> Callable[..., None]:
    return bind(_convert, programs, *sizes, _KEYS)


def mask_bias(
    q: Tensor, mask: Tensor, first_row: int | None, gpu: Gpu | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The queries, the bias [B, 1, rows, Skv], and whether each row [B, rows, 1, 1] sees any key.

    The mask has a row for each query, or one for all. With `first_row` it is causal too, and begins
    at that query. With a `gpu`, one kernel takes the place of several passes through torch.
    """
    batch, rows, kv_len = mask.shape
    width, programs = kv_len + -kv_len % ALIGNMENT, batch * rows
    if gpu and gpu.arch.mma:
        # Autograd need not see the zeros: an empty row's output is dropped, so it has no gradient.
        q = q.clone(memory_format=torch.contiguous_format)
        bias, sees = q.new_empty(batch, 1, rows, width), mask.new_empty(batch, rows, 1, 1)
        first_row = kv_len if first_row is None else first_row
        sizes = mask.stride(), rows, kv_len, width, first_row, q.numel() // programs
        layout = gpu, q.device, q.dtype, mask.data_ptr() % 16
        _launcher(layout, programs, *sizes)(mask, bias, sees, q)
        return q, bias[..., :kv_len], sees
    visible = torch.nn.functional.pad(mask, (0, width - kv_len))
    visible = (visible if first_row is None else visible.tril(first_row)).contiguous()
    sees = visible.any(-1)[:, :, None, None]
    is_first = torch.arange(width, device=mask.device) == 0
    bias = q.new_zeros(()).where(visible | (~sees[..., 0] & is_first), -math.inf)
    return q.where(sees, 0), bias[:, None, :, :kv_len], sees

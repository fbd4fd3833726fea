"""`x.where(kept, 0)` over whole rows, at the speed of a copy. torch broadcasts at half of that."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.dispatch import needs_operators
from kernelcup.kernels.triton_launch import bind

MIN_ELEMENTS = 2**23  # With fewer, the host loses more than the device gains.
_ROWS, _COLUMNS = 8, 256


@triton.jit(do_not_specialize=["rows", "sharing"])
def _copy(
    x: tl.tensor,
    kept: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    sharing: int,
    width: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    is_kept = tl.load(kept + row // sharing, row < rows, other=0) != 0
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        at, inside = row * width + column, (row < rows) & (column < width)
        tl.store(out + at, tl.load(x + at, inside & is_kept, other=0.0), inside)


def keep_rows(x: Tensor, kept: Tensor, gpu: Gpu | None) -> Tensor:
    """x is [B, S, H, D]. `kept` is contiguous, and [B, S, 1, 1] or [B, 1, 1, 1]."""
    if gpu and gpu.arch.mma and x.numel() >= MIN_ELEMENTS:
        return _apply(x, kept, gpu)
    return x.where(kept, 0)


@functools.lru_cache(256)
def _launcher(layout: Hashable, shape: torch.Size, flags: int) -> Callable[..., None]:
    rows = shape[0] * shape[1]
    sizes = rows, rows // flags, shape[2] * shape[3]
    return bind(_copy, -(-rows // _ROWS), *sizes, _ROWS, _COLUMNS)


def _launch(x: Tensor, kept: Tensor, gpu: Gpu) -> Tensor:
    out = torch.empty_like(x := x.contiguous())
    _launcher((gpu, x.device, x.dtype, x.data_ptr() % 16), x.shape, kept.numel())(x, kept, out)
    return out


class _KeepRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kept: Tensor, gpu: Gpu) -> Tensor:
        ctx.kept, ctx.gpu = kept, gpu
        return _launch(x, kept, gpu)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if needs_operators(grad):
            return grad.where(ctx.kept, 0), None, None
        return _launch(grad, ctx.kept, ctx.gpu), None, None


# Function.apply only adds to this what vmap and jvp need, and they never come here.
_apply = super(torch.autograd.Function, _KeepRows).apply

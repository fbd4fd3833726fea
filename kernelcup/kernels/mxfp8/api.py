"""The public MXFP8 product, and its operator for torch.compile."""

from typing import Any

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.dispatch import Configure
from kernelcup.kernels.mxfp8.descriptor import Call, describe
from kernelcup.kernels.mxfp8.routing import multiply, refusals


def mm_mxfp8(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    backend: str = "auto",
    configure: Configure | None = None,
) -> Tensor:
    """The product [M, N] of e4m3 `a` [M, K] and `b` [K, N] under their block scales.

    A scale is flat and swizzled, or plain: [M, K/32] for `a` and [K/32, N] for `b`. The call copies
    nothing when the scales are swizzled, `a` is row-major and `b` is column-major. `configure`
    takes the chosen kernel's config and returns the one to use, in eager calls.
    """
    if torch.compiler.is_compiling():
        return _operator(a.detach(), b.detach(), a_scale, b_scale, out_dtype, backend)
    return multiply(Call(a, b, a_scale, b_scale, out_dtype, backend), configure)


def backends(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
) -> dict[str, str | None]:
    """For each back end, why it would refuse this call, or None. `auto` takes the first None."""
    gpu = jit.current_gpu(a.device) if isinstance(a, Tensor) and jit.can_launch(a.device) else None
    return refusals(describe(Call(a, b, a_scale, b_scale, out_dtype), gpu))


@torch.library.custom_op("kernelcup::mm_mxfp8", mutates_args=())
def _operator(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, out_dtype: torch.dtype, backend: str
) -> Tensor:
    return multiply(Call(a, b, a_scale, b_scale, out_dtype, backend))


@_operator.register_fake
def _output_shape(
    a: Tensor, b: Tensor, _: Any, __: Any, out_dtype: torch.dtype, backend: str
) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[1]), dtype=out_dtype)

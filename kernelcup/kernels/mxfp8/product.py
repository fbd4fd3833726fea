"""One call of `mm_mxfp8`, checked and in the form that every back end takes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8 import format

_MAX_SIZE = 2**30  # kernels count rows and columns in int32, and only offsets in int64


class Product(NamedTuple):
    """All that a back end may base its refusal or its plan on."""

    m: int
    n: int
    k: int
    out_dtype: torch.dtype
    device: torch.device
    card: jit.Gpu | None  # None where kernels cannot be launched


class Operands(NamedTuple):
    """Dense and aligned to 16 bytes, with swizzled scales."""

    a: torch.Tensor
    b: torch.Tensor
    a_scale: torch.Tensor
    b_scale: torch.Tensor


# What a back end prepares for a product. Small ones take the device less time than they take the
# host, so all that does not depend on the operands' addresses is done beforehand.
Multiply = Callable[[Operands], torch.Tensor]


def describe(given: Operands, out_dtype: torch.dtype) -> Product:
    """Refuses operands that do not fit together."""
    a, b, a_scale, b_scale = given
    format.check_rows("a", a, format.VALUE_TYPES)
    format.check_dtype("b", b, format.VALUE_TYPES)
    (m, k), device = a.shape, a.device
    if b.ndim != 2 or b.shape[0] != k:
        raise ValueError(f"b must have shape [{k}, N] to match a, not {list(b.shape)}")
    n, blocks = b.shape[1], k // format.BLOCK
    if max(m, n, k) > _MAX_SIZE:
        raise ValueError(f"M, N and K must be at most {_MAX_SIZE}, not {m}, {n} and {k}")
    for name, scale, rows, plain in (
        ("a_scale", a_scale, m, (m, blocks)),
        ("b_scale", b_scale, n, (blocks, n)),
    ):
        format.check_dtype(name, scale, format.SCALE_TYPES)
        if scale.shape not in ((length := format.swizzled_length(rows, k),), plain):
            raise ValueError(
                f"{name} must have shape [{length}] (swizzled) or {list(plain)} (plain), "
                f"not {list(scale.shape)}"
            )
    if not device == b.device == a_scale.device == b_scale.device:
        found = ", ".join(str(tensor.device) for tensor in given)
        raise ValueError(f"a, b, a_scale and b_scale must be on one device, not on {found}")
    if out_dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(f"out_dtype must be torch.bfloat16 or torch.float16, not {out_dtype}")
    card = jit.device_limits(device) if jit.can_launch(device) else None
    return Product(m, n, k, out_dtype, device, card)


def arrange(given: Operands) -> Operands:
    """Copies only what is not in the kernels' layout already."""
    a, b, a_scale, b_scale = given
    if b.stride() != (1, b.shape[0]) or b.data_ptr() % 16:
        b = _dense(b.t()).t()
    return Operands(
        _dense(a),
        b,
        _dense(a_scale) if a_scale.ndim == 1 else format.swizzle(a_scale),
        _dense(b_scale) if b_scale.ndim == 1 else format.swizzle(b_scale.t()),
    )


def output_defines(product: Product) -> dict[str, int]:
    """The macros of format.cuh."""
    half = product.out_dtype == torch.float16
    return {"HALF_OUTPUT": half, "ALIGNED_OUTPUT": product.n % 8 == 0}


def allocator(product: Product, dtype: torch.dtype, *shape: int) -> Callable[[], torch.Tensor]:
    """`empty_like` takes the host half as long as `empty`. Its model holds one element."""
    model = torch.empty((), dtype=dtype, device=product.device).expand(shape)
    return functools.partial(torch.empty_like, model)


def output_allocator(product: Product) -> Callable[[], torch.Tensor]:
    return allocator(product, product.out_dtype, product.m, product.n)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)

"""One call of `mm_mxfp8`, checked and in the form that every back end takes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.mxfp8 import format

_MAX_SIZE = 2**30  # kernels count rows and columns in int32, and only offsets in int64


class GemmDesc(NamedTuple):
    """All that a back end may base its refusal or its config on."""

    m: int
    n: int
    k: int
    out_dtype: torch.dtype
    device: torch.device
    gpu: Gpu | None  # None where kernels cannot be launched


class Call(NamedTuple):
    """Back ends get it arranged: dense and aligned to 16 bytes, with swizzled scales."""

    a: torch.Tensor
    b: torch.Tensor
    a_scale: torch.Tensor
    b_scale: torch.Tensor
    out_dtype: torch.dtype = torch.bfloat16
    backend: str = "auto"


Launcher = Callable[[Call], torch.Tensor]


def describe(call: Call, gpu: Gpu | None) -> GemmDesc:
    """Refuses operands that do not fit together."""
    a, b, a_scale, b_scale, out_dtype, _ = call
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
        found = ", ".join(str(tensor.device) for tensor in call[:4])
        raise ValueError(f"a, b, a_scale and b_scale must be on one device, not on {found}")
    if out_dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(f"out_dtype must be torch.bfloat16 or torch.float16, not {out_dtype}")
    return GemmDesc(m, n, k, out_dtype, device, gpu)


def arrange(call: Call) -> Call:
    """Copies only what is not in the kernels' layout already."""
    a, b, a_scale, b_scale = call[:4]
    if b.stride() != (1, b.shape[0]) or b.data_ptr() % 16:
        b = _dense(b.t()).t()
    return Call(
        _dense(a),
        b,
        _dense(a_scale) if a_scale.ndim == 1 else format.swizzle(a_scale),
        _dense(b_scale) if b_scale.ndim == 1 else format.swizzle(b_scale.t()),
        *call[4:],
    )


def output_defines(desc: GemmDesc) -> dict[str, int]:
    """The macros of format.cuh."""
    half = desc.out_dtype == torch.float16
    return {"HALF_OUTPUT": half, "ALIGNED_OUTPUT": desc.n % 8 == 0}


def allocator(desc: GemmDesc, dtype: torch.dtype, *shape: int) -> Callable[[], torch.Tensor]:
    """`empty_like` takes the host half as long as `empty`. Its model holds one element."""
    model = torch.empty((), dtype=dtype, device=desc.device).expand(shape)
    return functools.partial(torch.empty_like, model)


def output_allocator(desc: GemmDesc) -> Callable[[], torch.Tensor]:
    return allocator(desc, desc.out_dtype, desc.m, desc.n)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)

"""The MXFP8 format: e4m3 values, with one power-of-two scale for each 32 along a row.

A scale is a byte e worth 2^(e − 127), or NaN for 255. Plain scales have shape [rows, K/32].
Swizzled scales are flat, in the tiles of 128 rows by 4 blocks that Blackwell's tensor cores read.
"""

import torch
import torch.nn.functional as F

BLOCK = 32
VALUE_TYPES = (torch.float8_e4m3fn,)
SCALE_TYPES = (torch.uint8, torch.float8_e8m0fnu)
_FLOAT_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_E4M3_MAX = 448.0


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def swizzled_length(rows: int, k: int) -> int:
    return ceil_div(rows, 128) * ceil_div(k, 128) * 512


def check_dtype(name: str, tensor: torch.Tensor, allowed: tuple[torch.dtype, ...]) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in allowed:
        found = getattr(tensor, "dtype", type(tensor).__name__)
        raise TypeError(f"{name} must be a tensor of {' or '.join(map(str, allowed))}, not {found}")


def check_rows(name: str, tensor: torch.Tensor, allowed: tuple[torch.dtype, ...]) -> None:
    check_dtype(name, tensor, allowed)
    if tensor.ndim != 2 or tensor.shape[1] % BLOCK:
        raise ValueError(
            f"{name} must have shape [rows, K] with K a multiple of 32, not {list(tensor.shape)}"
        )


def swizzle(scale: torch.Tensor) -> torch.Tensor:
    """Plain scales [rows, K/32] as flat, swizzled uint8, padded with zeros."""
    check_dtype("scale", scale, SCALE_TYPES)
    if scale.ndim != 2:
        raise ValueError(f"scale must have shape [rows, K/32], not {list(scale.shape)}")
    rows, blocks = scale.shape
    padded = F.pad(scale.view(torch.uint8), (0, -blocks % 4, 0, -rows % 128))
    tiles = padded.reshape(ceil_div(rows, 128), 4, 32, ceil_div(blocks, 4), 4)
    return tiles.transpose(1, 3).contiguous().view(-1)


def unswizzle(scale: torch.Tensor, rows: int, k: int) -> torch.Tensor:
    """The swizzled scales of a [rows, k] matrix as plain uint8 [rows, k/32]."""
    check_dtype("scale", scale, SCALE_TYPES)
    if min(rows, k) < 0 or k % BLOCK:
        raise ValueError(f"expected rows ≥ 0 and k a multiple of 32, not {rows} and {k}")
    if scale.shape != (length := swizzled_length(rows, k),):
        raise ValueError(
            f"the swizzled scales of [{rows}, {k}] have shape [{length}], not {list(scale.shape)}"
        )
    tiles = scale.view(torch.uint8).reshape(ceil_div(rows, 128), ceil_div(k, 128), 32, 4, 4)
    return tiles.transpose(1, 3).flatten(3).flatten(0, 2)[:rows, : k // BLOCK].contiguous()


def _factors(scale: torch.Tensor) -> torch.Tensor:
    return scale.view(torch.float8_e8m0fnu).float()[..., None]


def quantize(x: torch.Tensor, *, swizzled: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
    """A matrix [rows, K] as e4m3 values and uint8 scales. For the B of a product, pass Bᵀ.

    A block's exponent is ⌈log₂(largest magnitude / 448)⌉, so no value overflows. A block that holds
    NaN or an infinity becomes NaN.
    """
    check_rows("x", x, _FLOAT_TYPES)
    blocks = x.detach().float().unflatten(1, (x.shape[1] // BLOCK, BLOCK))
    largest = blocks.abs().amax(2)
    # 448 is 1.75 × 2⁸, so adding just under a quarter carries exactly when the mantissa is larger.
    exponent = (largest.view(torch.int32) + (2**21 - 1) >> 23) - 8
    scale = torch.where(largest.isfinite(), exponent.clamp_(min=0), 255).to(torch.uint8)
    # Some versions of torch turn an overflow into NaN, and others saturate.
    scaled = (blocks / _factors(scale)).clamp_(-_E4M3_MAX, _E4M3_MAX)
    values = scaled.flatten(1).to(torch.float8_e4m3fn).contiguous()
    return values, swizzle(scale) if swizzled else scale


def dequantize(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """e4m3 values [rows, K] under their plain or swizzled scales, as fp32."""
    check_rows("values", values, VALUE_TYPES)
    check_dtype("scale", scale, SCALE_TYPES)
    rows, k = values.shape
    if scale.ndim == 1:
        scale = unswizzle(scale, rows, k)
    if (scale.shape, scale.device) != ((rows, k // BLOCK), values.device):
        raise ValueError(
            f"scale must have shape [{rows}, {k // BLOCK}] and be on {values.device}, "
            f"not {list(scale.shape)} on {scale.device}"
        )
    return (values.float().unflatten(1, (k // BLOCK, BLOCK)) * _factors(scale)).flatten(1)

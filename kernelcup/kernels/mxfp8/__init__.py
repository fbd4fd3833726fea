"""Matrix products of block-scaled FP8 (MXFP8), and conversions to and from that format."""

from kernelcup.kernels.mxfp8.api import backends, mm_mxfp8
from kernelcup.kernels.mxfp8.format import dequantize, quantize, swizzle, unswizzle
from kernelcup.kernels.mxfp8.stream import StreamConfig
from kernelcup.kernels.mxfp8.widen import WidenConfig

__all__ = [
    "StreamConfig",
    "WidenConfig",
    "backends",
    "dequantize",
    "mm_mxfp8",
    "quantize",
    "swizzle",
    "unswizzle",
]

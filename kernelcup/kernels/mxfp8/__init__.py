"""Matrix products of block-scaled FP8 (MXFP8), and conversions to and from that format."""

from kernelcup.kernels.mxfp8.format import dequantize, quantize, swizzle, unswizzle
from kernelcup.kernels.mxfp8.gemm import backends, mm_mxfp8

__all__ = ["backends", "dequantize", "mm_mxfp8", "quantize", "swizzle", "unswizzle"]

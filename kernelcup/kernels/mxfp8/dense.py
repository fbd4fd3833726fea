"""The back ends that dequantise both operands and leave the product to torch."""

from pathlib import Path

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8 import format
from kernelcup.kernels.mxfp8.descriptor import Call, GemmDesc

_SOURCE = Path(__file__).with_name("dequantize.cu")


def _to_bfloat16(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    rows, k = values.shape
    out = torch.empty((rows, k), dtype=torch.bfloat16, device=values.device)
    grid = rows * format.ceil_div(k, 8192)
    jit.load(_SOURCE, "dequantize").launch(grid, 256, values, scale, out, k)
    return out


def multiply_with_cublas(desc: GemmDesc, call: Call) -> torch.Tensor:
    a, b, a_scale, b_scale = call[:4]
    left, right = _to_bfloat16(a, a_scale), _to_bfloat16(b.t(), b_scale).t()
    # With a bf16 output cuBLAS may add the parts of a split K in bf16, and lose small results.
    return torch.mm(left, right, out_dtype=torch.float32).to(desc.out_dtype)


def multiply_with_torch(desc: GemmDesc, call: Call) -> torch.Tensor:
    a, b, a_scale, b_scale = call[:4]
    left, right = format.dequantize(a, a_scale), format.dequantize(b.t(), b_scale).t()
    with torch._C._DisableAutocast():
        return (left @ right).to(desc.out_dtype)

"""The input and output of mxfp8_gemm."""

import torch

# a: e4m3 [M, K]; b: e4m3 [K, N], column-major; a_scale and b_scale: flat uint8, swizzled.
input_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]
# bf16 [M, N]
output_t = torch.Tensor

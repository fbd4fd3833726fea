#!POPCORN leaderboard mxfp8_gemm
"""Starter: dequantise both operands with torch, then multiply in bf16."""

import torch

from task import input_t, output_t


def dequantize(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    rows, k = values.shape
    # The swizzled order is [row ÷ 128][block ÷ 4][row mod 32][row mod 128 ÷ 32][block mod 4].
    tiles = scale.view(-(-rows // 128), -1, 32, 4, 4)
    plain = tiles.permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)[:rows, : k // 32]
    factor = plain.view(torch.float8_e8m0fnu).float()
    return (values.float().view(rows, -1, 32) * factor[..., None]).view(rows, k).bfloat16()


def custom_kernel(data: input_t) -> output_t:
    a, b, a_scale, b_scale = data
    return dequantize(a, a_scale) @ dequantize(b.t(), b_scale).t()

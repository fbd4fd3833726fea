#!POPCORN leaderboard sdpa
"""The baseline: torch's fused attention, on whichever back end is fastest for the shape.

On an H100 that is cuDNN, except for tiny sequences, where it is the memory-efficient kernel.
"""

import math

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from task import input_t, output_t

MAX_BATCH = 65_535  # cuDNN and flash put the batch on a 16-bit grid axis
TINY = 32
CUDNN_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]
EFFICIENT_FIRST = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, causal: bool) -> Tensor:
    group = q.shape[2] // k.shape[2]
    use_cudnn = k.shape[1] > TINY and q.dtype != torch.float32
    if not use_cudnn and group > 1:
        k, v = k.repeat_interleave(group, dim=2), v.repeat_interleave(group, dim=2)
    with sdpa_kernel(CUDNN_FIRST if use_cudnn else EFFICIENT_FIRST, set_priority=True):
        return scaled_dot_product_attention(
            q.transpose(1, 2),
            k.transpose(1, 2),
            v.transpose(1, 2),
            attn_mask=bias,
            is_causal=causal,
            enable_gqa=use_cudnn and group > 1,
        ).transpose(1, 2)


def custom_kernel(data: input_t) -> output_t:
    q, k, v, visible, kv_lengths, causal = data
    batch, q_len, kv_len = q.shape[0], q.shape[1], k.shape[1]
    if kv_lengths is not None:
        visible = torch.arange(kv_len, device=q.device) < kv_lengths[:, None, None]
    bias = None
    if visible is not None:
        if causal:
            visible, causal = visible.expand(batch, q_len, kv_len).tril(), False
        bias = q.new_full(visible.shape, -math.inf).masked_fill_(visible, 0)[:, None]
    if batch <= MAX_BATCH or kv_len <= TINY:
        return attend(q, k, v, bias, causal)
    parts = [slice(first, first + MAX_BATCH) for first in range(0, batch, MAX_BATCH)]
    return torch.cat(
        [attend(q[p], k[p], v[p], None if bias is None else bias[p], causal) for p in parts]
    )

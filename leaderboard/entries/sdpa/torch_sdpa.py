#!POPCORN leaderboard sdpa
"""The baseline: torch's fused attention, on whichever back end is fastest for the shape.

On an H100 that is cuDNN, torch's own choice, except for tiny sequences, where it is the
memory-efficient kernel. Host time counts, so the short calls do little else.
"""

import contextlib
import functools
import math

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from task import input_t, output_t

MAX_BATCH = 65_535  # cuDNN and flash put the batch on a 16-bit grid axis
TINY = 32
EFFICIENT_FIRST = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@functools.cache
def constants(kv_len: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    """Each key's index, and the bias of a visible key and of a hidden one."""
    return torch.arange(kv_len, device=device), *torch.tensor([0, -math.inf]).to(device, dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, causal: bool) -> Tensor:
    group = q.shape[2] // k.shape[2]
    use_cudnn = k.shape[1] > TINY and q.dtype != torch.float32
    if not use_cudnn and group > 1:
        k, v = k.repeat_interleave(group, dim=2), v.repeat_interleave(group, dim=2)
    with contextlib.nullcontext() if use_cudnn else sdpa_kernel(EFFICIENT_FIRST):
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
    keys, shown, hidden = constants(kv_len, q.dtype, q.device)
    if kv_lengths is not None:
        visible = keys < kv_lengths[:, None, None]
    bias = None
    if visible is not None:
        if causal:
            visible, causal = visible.expand(batch, q_len, kv_len).tril(), False
        bias = torch.where(visible, shown, hidden)[:, None]
    if batch <= MAX_BATCH or kv_len <= TINY:
        return attend(q, k, v, bias, causal)
    parts = [slice(first, first + MAX_BATCH) for first in range(0, batch, MAX_BATCH)]
    return torch.cat(
        [attend(q[p], k[p], v[p], None if bias is None else bias[p], causal) for p in parts]
    )

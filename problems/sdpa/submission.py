#!POPCORN leaderboard sdpa
"""A starter for the sdpa problem: right on every case, and slow on most."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from task import input_t, output_t

MAX_BATCH = 65_535  # torch's fused kernels put the batch on a 16-bit grid axis


def custom_kernel(data: input_t) -> output_t:
    q, k, v, mask, kv_lengths, causal = data
    batch, q_len, heads, _ = q.shape
    _, kv_len, kv_heads, _ = k.shape

    visible = torch.ones(1, q_len, kv_len, dtype=torch.bool, device=q.device)
    if causal:
        visible = visible.tril()
    if mask is not None:
        visible = visible & mask
    if kv_lengths is not None:
        visible = visible & (torch.arange(kv_len, device=q.device) < kv_lengths[:, None, None])
    visible = visible.expand(batch, q_len, kv_len)
    k, v = (x.repeat_interleave(heads // kv_heads, dim=2) for x in (k, v))

    out = torch.empty_like(q)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        for first in range(0, batch, MAX_BATCH):
            part = slice(first, first + MAX_BATCH)
            out[part] = scaled_dot_product_attention(
                q[part].transpose(1, 2),
                k[part].transpose(1, 2),
                v[part].transpose(1, 2),
                attn_mask=visible[part, None],
            ).transpose(1, 2)
    return out.masked_fill_(~visible.any(-1)[:, :, None, None], 0)

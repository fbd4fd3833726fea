"""Attention by torch's own back ends: for gradients, dropout, and what no kernel here takes."""

import contextlib

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from kernelcup.kernels.attention.call import Call

MAX_BATCH = 65_535  # flash and cuDNN put the batch on a 16-bit grid axis
# cuDNN has had faults with masks. On a GPU flash takes none; on the CPU it is the fast one.
_BACK_ENDS_FOR_MASKS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def through_torch(call: Call, dropout_p: float = 0.0) -> Tensor:
    """A contiguous result that autograd can differentiate."""
    q, k, v = call[:3]
    if q.numel() == 0 or k.numel() == 0:
        # Empty sums are zero, and tie the result to all three inputs.
        return q.new_zeros(q.shape) + (q[:0].sum() + k[:0].sum() + v[:0].sum())
    if len(q) <= MAX_BATCH:
        return _attend(call, dropout_p).contiguous()
    parts = (slice(first, first + MAX_BATCH) for first in range(0, len(q), MAX_BATCH))
    return torch.cat([_attend(call.elements(part), dropout_p) for part in parts]).contiguous()


def _attend(call: Call, dropout_p: float) -> Tensor:
    q, k, v, visible, kv_lengths, causal, _ = call
    batch, q_len, heads, _ = q.shape
    _, kv_len, kv_heads, _ = k.shape
    if kv_lengths is not None:
        visible = torch.arange(kv_len, device=q.device) < kv_lengths[:, None, None]
        # A cache may hold anything past its length, and a weight of zero does not cancel NaN.
        k, v = (x.where(visible[:, 0, :, None, None], 0) for x in (k, v))

    empty = None
    if visible is not None:
        if causal:
            visible, causal = visible.expand(batch, q_len, kv_len).tril(), False
        # Back ends disagree on empty rows, so they see none: these attend evenly, then are zeroed.
        empty = ~visible.any(-1)[:, :, None, None]
        q, visible = q.masked_fill(empty, 0), (visible | empty[..., 0])[:, None]
    if heads != kv_heads and (visible is not None or q.dtype == torch.float32):
        # The memory-efficient back end, which serves these, does not know grouped heads.
        k, v = (x.repeat_interleave(heads // kv_heads, dim=2) for x in (k, v))

    scale = call.logit_scale
    if scale <= 0:  # Fused back ends scale after masking, which turns -inf into NaN or +inf.
        q, scale = q * scale, 1.0
    back_ends = contextlib.nullcontext() if visible is None else sdpa_kernel(_BACK_ENDS_FOR_MASKS)
    with back_ends, torch._C._DisableAutocast():  # The result has q's dtype on every route.
        out = scaled_dot_product_attention(
            q.transpose(1, 2),
            k.transpose(1, 2),
            v.transpose(1, 2),
            attn_mask=visible,
            dropout_p=dropout_p,
            is_causal=causal,
            scale=scale,
            enable_gqa=k.shape[2] != heads,
        ).transpose(1, 2)
    return out if empty is None else out.masked_fill(empty, 0)

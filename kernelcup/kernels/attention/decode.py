"""Launches decode.cu, the Hopper kernel for a few queries against many keys."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.attention.call import Call
from kernelcup.kernels.attention.tuning import DecodeTuning

SOURCE = Path(__file__).with_name("decode.cu")
ROWS = KEYS = 16
MAX_SPLITS = 16  # the largest cluster
# With fewer key heads than this in the batch, even the largest clusters leave most SMs idle.
MIN_PAIRS = 4


def can_decode(call: Call) -> bool:
    q, k, v = call[:3]
    batch, q_len, heads, dim = q.shape
    kv_heads = k.shape[2]
    batch_stride, key_stride, head_stride, _ = strides = k.stride()
    return (
        q_len * heads <= ROWS * kv_heads
        and batch * kv_heads >= MIN_PAIRS
        and dim <= 128
        and q.dtype != torch.float32
        and v.stride() == strides
        and (dim | batch_stride | key_stride | head_stride) % 8 == 0
        and (q.data_ptr() | k.data_ptr() | v.data_ptr()) % 16 == 0
        and jit.device_limits(q.device).capability == (9, 0)
    )


def decode(call: Call, tuning: DecodeTuning) -> Tensor:
    q, k, v, mask, kv_lengths, causal, _ = call
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    head_dim, pairs = 64 if dim <= 64 else 128, batch * kv_heads
    wanted = min(
        tuning.blocks_per_sm * jit.device_limits(q.device).sm_count // pairs,
        kv_len // (tuning.warps * tuning.stages * KEYS),
        MAX_SPLITS,
    )
    splits = 1 << max(wanted.bit_length() - 1, 0)
    kernel = jit.load(
        SOURCE,
        "decode",
        HEAD_DIM=head_dim,
        FP16=q.dtype == torch.float16,
        SPLITS=splits,
        WARPS=tuning.warps,
        STAGES=tuning.stages,
        EVICT_FIRST=tuning.evict_first,
    )
    out = q.new_empty(q.shape)
    kernel.launch(
        pairs * splits,
        32 * tuning.warps,
        q.contiguous(),
        k,
        v,
        None if mask is None else mask.contiguous(),
        kv_lengths,
        out,
        *map(np.int64, k.stride()[:3]),
        q_len,
        kv_len,
        kv_heads,
        heads // kv_heads,
        dim,
        causal,
        call.base2_scale,
        # The rings of K and V, then four floats and their two weights for each piece of a result.
        shared=head_dim * (tuning.warps * tuning.stages * KEYS * 4 + ROWS * 6),
        cluster=splits,
    )
    return out

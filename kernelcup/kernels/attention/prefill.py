"""Launches sm90_prefill.cu, the Hopper kernel for long query sequences."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit, tensor_map
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.attention.call import Call, Launcher
from kernelcup.kernels.attention.config import PrefillConfig
from kernelcup.kernels.attention.mask_bits import KEYS, mask_bits
from kernelcup.kernels.attention.tiles import padded_dim

SOURCE = Path(__file__).with_name("sm90_prefill.cu")
ROWS, THREADS = 128, 384
PANEL_COLUMNS = 64  # 128 bytes, the widest row that TMA swizzles
STAGES = {64: 6, 128: 3}  # of K and V together, by head size: as many as fit
_SORTED_BATCH = 32  # see lengths.cuh
_MIN_DYNAMIC_STEPS = 32  # of a block: a kernel with fewer is over before the host has launched two
_L2_BYTES = 16 << 20  # of K and V that causal work tiles may have in use at once
_BARRIER_BYTES = 1024  # room for the work tiles and mbarriers behind the tiles


def _suits_tma(tensor: Tensor) -> bool:
    """TMA needs 16-byte alignment throughout, and cannot broadcast."""
    batch, row, head, _ = tensor.stride()
    return (tensor.data_ptr() | 2 * (batch | row | head)) % 16 == 0 and min(batch, row, head) > 0


def accepts(call: Call, gpu: Gpu) -> bool:
    q, k, v = call[:3]
    dim = q.shape[3]
    return (
        gpu.arch.wgmma
        and q.is_cuda  # the emulator has no TMA in four dimensions
        and q.dtype != torch.float32
        and dim <= max(STAGES)
        and dim % 8 == 0
        and call.logit_scale > 0  # the kernel finds a row's maximum before it scales
        and all(map(_suits_tma, (q, k, v)))
    )


def choose_config(gpu: Gpu) -> PrefillConfig:
    return PrefillConfig(cluster=min(2, gpu.max_cluster))


def defines(head_dim: int, fp16: bool, causal: bool, masked: bool, cluster: int) -> dict[str, int]:
    return {
        "HEAD_DIM": head_dim,
        "FP16": fp16,
        "CAUSAL": causal,
        "MASKED": masked,
        "STAGES": STAGES[head_dim],
        "CLUSTER": cluster,
    }


def prepare(call: Call, gpu: Gpu, config: PrefillConfig) -> Launcher:
    q, k, _, mask, kv_lengths, causal = call[:6]
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    group = heads // kv_heads
    head_dim = padded_dim(dim)
    cluster = config.cluster
    macros = defines(head_dim, q.dtype == torch.float16, causal, mask is not None, cluster)
    kernel = jit.load(SOURCE, "prefill", **macros)
    shared = (ROWS + 2 * KEYS * STAGES[head_dim]) * head_dim * 2 + _BARRIER_BYTES
    resident = kernel.resident_blocks(THREADS, shared=shared, cluster=cluster)

    m_blocks = math.ceil(q_len / ROWS)
    if group % cluster:  # a cluster then spans rows, not heads
        m_blocks = math.ceil(m_blocks / cluster) * cluster
    work = batch * heads * m_blocks
    # Dynamic scheduling costs a launch, to zero its counter. Work that the kernel can sort by cost
    # balances without it.
    uneven = causal or (kv_lengths is not None and batch > _SORTED_BATCH)
    steps = work * math.ceil(kv_len / KEYS) / resident
    dynamic = uneven and work > resident and steps > _MIN_DYNAMIC_STEPS
    l2_kv_heads = max(1, _L2_BYTES // (4 * kv_len * dim)) if causal else 1

    l2_heads = min(l2_kv_heads, batch * kv_heads) * group
    fixed = batch, q_len, kv_len, heads, group, dim, l2_heads, call.base2_scale
    q_box, kv_box = (1, ROWS, 1, PANEL_COLUMNS), (1, KEYS // cluster, 1, PANEL_COLUMNS)

    def launch(call: Call) -> Tensor:
        q, k, v, mask, kv_lengths = call[:5]
        tile_counter = q.new_zeros(1, dtype=torch.int32) if dynamic else None
        bits = None if mask is None else mask_bits(mask)
        batch_stride, row_stride = (0, 0) if bits is None else bits.stride()[:2]
        out = q.new_empty(q.shape)
        kernel.launch(
            min(work, resident),
            THREADS,
            tensor_map.describe(q, q_box),
            tensor_map.describe(k, kv_box),
            tensor_map.describe(v, kv_box),
            out,
            bits,
            np.int64(batch_stride),
            row_stride,
            kv_lengths,
            tile_counter,
            *fixed,
            shared=shared,
            cluster=cluster,
        )
        return out

    return launch

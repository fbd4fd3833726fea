"""Launches decode.cu, the kernel for a few queries against many keys."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.attention.call import Call, Launcher
from kernelcup.kernels.attention.combine import WEIGHT_FLOATS, with_combine
from kernelcup.kernels.attention.config import DecodeConfig
from kernelcup.kernels.attention.tiles import padded_dim

SOURCE = Path(__file__).with_name("decode.cu")
ROWS = KEYS = 16
STAGES = 2  # tiles of keys that each warp has in flight
_MAX_ONE_LAUNCH_ELEMENTS = 2**24  # of K: these are read before the host could launch combine.cu


def accepts(call: Call) -> bool:
    q, k, v = call[:3]
    _, q_len, heads, dim = q.shape
    batch_stride, key_stride, head_stride, _ = strides = k.stride()
    return (
        q_len * heads <= ROWS * k.shape[2]
        and dim <= 128
        and q.dtype != torch.float32
        and v.stride() == strides
        and (dim | batch_stride | key_stride | head_stride) % 8 == 0
        and (q.data_ptr() | k.data_ptr() | v.data_ptr()) % 16 == 0
    )


def _pipeline_bytes(call: Call, warps: int) -> int:
    return warps * STAGES * KEYS * padded_dim(call.q.shape[3]) * 4


def choose_config(call: Call, gpu: Gpu) -> DecodeConfig:
    warps = 8 if _pipeline_bytes(call, 8) <= gpu.arch.shared_per_block else 4
    if call.kv_lengths is not None:
        # Unequal lengths need small pieces to keep every SM busy to the end.
        return DecodeConfig(warps, blocks_per_sm=8, evict_first=False)
    if call.k.numel() <= _MAX_ONE_LAUNCH_ELEMENTS:
        return DecodeConfig(warps, blocks_per_sm=1, cluster=16)
    return DecodeConfig(warps=4, blocks_per_sm=2)


def prepare(call: Call, gpu: Gpu, config: DecodeConfig) -> Launcher:
    q, k = call.q, call.k
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    head_dim, pairs = padded_dim(dim), batch * kv_heads
    wanted = config.blocks_per_sm * gpu.sm_count // pairs
    splits = max(1, min(wanted, kv_len // (config.warps * STAGES * KEYS)))
    shared, cluster = _pipeline_bytes(call, config.warps), 1
    if 1 < splits < 2 * min(config.cluster, 1 << (gpu.max_cluster.bit_length() - 1)):
        splits = cluster = 1 << (splits.bit_length() - 1)
        shared += ROWS * (head_dim + WEIGHT_FLOATS) * 4
    kernel = jit.load(
        SOURCE,
        "decode",
        HEAD_DIM=head_dim,
        FP16=q.dtype == torch.float16,
        WARPS=config.warps,
        STAGES=STAGES,
        EVICT_FIRST=config.evict_first,
        CLUSTER=cluster,
    )
    blocks, threads = pairs * splits, 32 * config.warps
    strides = map(np.int64, k.stride()[:3])
    sizes = q_len, kv_len, kv_heads, heads // kv_heads, dim
    fixed: tuple[jit.Argument, ...] = (*strides, *sizes, call.causal, splits, call.base2_scale)

    def attend(call: Call, target: Tensor) -> None:
        q, k, v, mask, kv_lengths = call[:5]
        q, mask = q.contiguous(), None if mask is None else mask.contiguous()
        tensors = q, k, v, mask, kv_lengths, target
        kernel.launch(blocks, threads, *tensors, *fixed, shared=shared, cluster=cluster)

    return with_combine(attend, q, splits // cluster, head_dim)

"""The `fold` back end, on Hopper's FP8 tensor cores: requantize.cu, then sm90_fp8_gemm.cu.

Whether the operands may be requantised is known only on the device. So the kernels of the `widen`
back end are launched too, and whichever are not needed return at once. The host never waits.
"""

from collections.abc import Callable
from pathlib import Path

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8 import widen
from kernelcup.kernels.mxfp8.descriptor import (
    Call,
    GemmDesc,
    Launcher,
    allocator,
    output_allocator,
    output_defines,
)
from kernelcup.kernels.mxfp8.format import ceil_div

MAX_K = 2**20  # requantize.cu keeps a word for each block of K in shared memory
_REQUANTIZE = Path(__file__).with_name("requantize.cu")
_GEMM = _REQUANTIZE.with_name("sm90_fp8_gemm.cu")
_REQUANTIZE_THREADS, _GEMM_THREADS, _CLUSTER = 1024, 384, 2
_GEMM_SHARED_BYTES = 196 * 1024


def prepare(desc: GemmDesc, config: None) -> Launcher:
    multiply = prepare_with_flags(desc)
    return lambda call: multiply(call)[0]


def prepare_with_flags(desc: GemmDesc) -> Callable[[Call], tuple[torch.Tensor, torch.Tensor]]:
    """Gives the product, and flags of which some are set if it came from the bf16 tensor cores."""
    assert desc.gpu
    m, n, k = desc[:3]
    sms, k_tiles = desc.gpu.sm_count, ceil_div(k, 128)
    padded_m, padded_n = ceil_div(m, 256) * 256, ceil_div(n, 256) * 256
    sizes = (m, padded_m, n, k)

    requantize = jit.load(_REQUANTIZE, "requantize")
    blocks = min(sms, ceil_div(32 * (m + n), _REQUANTIZE_THREADS))
    gemm = jit.load(_GEMM, "fp8_gemm", SHARED_BYTES=_GEMM_SHARED_BYTES, **output_defines(desc))
    clusters = min(sms // _CLUSTER, ceil_div(m, 128 * _CLUSTER) * (padded_n // 256))
    grid = clusters * _CLUSTER, _GEMM_THREADS

    fallback = widen.choose_config(desc)
    launch_fallback = widen.prepare_launch(desc, fallback)
    size = max((padded_m + padded_n) * k_tiles * 128, widen.scratch_bytes(desc, fallback))
    new_tiles, new_output = allocator(desc, torch.uint8, size), output_allocator(desc)
    new_row_scales = allocator(desc, torch.float32, padded_m + padded_n)
    new_flags = allocator(desc, torch.int32, blocks)

    def multiply(call: Call) -> tuple[torch.Tensor, torch.Tensor]:
        tiles, row_scales, lossy = requantized = new_tiles(), new_row_scales(), new_flags()
        requantize.launch(
            blocks, _REQUANTIZE_THREADS, *call[:4], *requantized, *sizes, shared=16 * k_tiles
        )
        arguments = (tiles, row_scales, out := new_output(), *sizes, lossy, blocks)
        gemm.launch(*grid, *arguments, shared=_GEMM_SHARED_BYTES, cluster=_CLUSTER, pdl=True)
        launch_fallback(call, tiles, out, lossy)
        return out, lossy

    return multiply

"""The `stream` back end, for a few rows of A: see skinny_gemm.cu."""

from dataclasses import dataclass
from pathlib import Path

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8.descriptor import (
    Call,
    GemmDesc,
    Launcher,
    output_allocator,
    output_defines,
)
from kernelcup.kernels.mxfp8.format import ceil_div

_SOURCE = Path(__file__).with_name("skinny_gemm.cu")
MAX_K = 2**26  # offsets within a block's columns have 32 bits
_MAX_GROUPS = 7  # more would not fit in registers


@dataclass(frozen=True)
class StreamConfig:
    groups: int  # of 8 columns, in a block
    warps: int = 16
    blocks_per_sm: int = 1


def choose_config(desc: GemmDesc) -> StreamConfig:
    """The fewest waves of blocks, and then the most even ones."""
    assert desc.gpu
    groups, sms = ceil_div(desc.m, 16) * ceil_div(desc.n, 8), desc.gpu.sm_count
    per_sm = ceil_div(groups, sms * ceil_div(groups, sms * _MAX_GROUPS))
    # Two blocks on an SM overlap each other's start and end, but both must dequantise A.
    if per_sm % 2 == 0 and desc.m <= 8:
        return StreamConfig(per_sm // 2, warps=8, blocks_per_sm=2)
    return StreamConfig(per_sm)


def prepare(desc: GemmDesc, config: StreamConfig) -> Launcher:
    m, n, k = desc[:3]
    sizes = {
        "GROUPS": config.groups,
        "WARPS": config.warps,
        "BLOCKS_PER_SM": config.blocks_per_sm,
        "HALVES": 1 if m <= 8 else 2,
    }
    kernel = jit.load(_SOURCE, "skinny_gemm", **sizes, **output_defines(desc))
    columns, threads, new_output = 8 * config.groups, 32 * config.warps, output_allocator(desc)
    grid, shared = ceil_div(m, 16) * ceil_div(n, columns), 4 * config.warps * 16 * columns

    def multiply(call: Call) -> torch.Tensor:
        kernel.launch(grid, threads, *call[:4], out := new_output(), m, n, k, shared=shared)
        return out

    return multiply

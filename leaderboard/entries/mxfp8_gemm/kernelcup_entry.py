#!POPCORN leaderboard mxfp8_gemm
"""Our entry. docs/mxfp8.md says which kernels take which shapes."""

from kernelcup.kernels.mxfp8 import mm_mxfp8
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    return mm_mxfp8(*data)

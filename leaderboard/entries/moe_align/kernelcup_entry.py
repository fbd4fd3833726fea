#!POPCORN leaderboard moe_align
"""Our entry: a counting sort in shared memory. See docs/moe_align.md."""

from kernelcup.kernels import moe_align
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    return moe_align(*data)

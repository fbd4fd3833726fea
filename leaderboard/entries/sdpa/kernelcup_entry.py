#!POPCORN leaderboard sdpa
"""Our entry: kernelcup.kernels.sdpa, whose kernels docs/sdpa.md describes."""

from kernelcup.kernels import sdpa
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    q, k, v, mask, kv_lengths, causal = data
    return sdpa(q, k, v, mask=mask, kv_lengths=kv_lengths, causal=causal)

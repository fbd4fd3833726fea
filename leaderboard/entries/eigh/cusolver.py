#!POPCORN leaderboard eigh
"""The baseline: the faster of cuSOLVER's two batched solvers for each size."""

import torch

from kernelcup.kernels.eigensolver import cusolver
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    if not data.is_cuda:
        values, vectors = torch.linalg.eigh(data)
    elif data.shape[-1] <= 32:
        values, vectors = cusolver.syevj_batched(data)
    else:
        values, vectors = cusolver.xsyev_batched(data)
    return vectors, values

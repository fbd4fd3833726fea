#!POPCORN leaderboard eigh
"""Our entry for eigh. It routes on the shape, and on properties verified for each matrix."""

import torch

from kernelcup.kernels.eigensolver import cusolver, involution, small
from task import input_t, output_t


def general(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if small.supports(a):
        return small.solve(a)
    if not a.is_cuda:
        return torch.linalg.eigh(a)
    if a.shape[-1] <= 32:
        return cusolver.syevj_batched(a)
    return cusolver.xsyev_batched(a)


def custom_kernel(data: input_t) -> output_t:
    if data.shape[-1] >= involution.LEAST_ORDER and involution.likely(data):
        values, vectors = involution.solve(data, general)
    else:
        values, vectors = general(data)
    return vectors, values

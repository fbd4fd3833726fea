#!POPCORN leaderboard eigh
"""Our entry for eigh. It routes on the shape, and on properties verified for each matrix."""

import torch

from kernelcup.kernels.eigensolver import cusolver, involution, small, syevd
from task import input_t, output_t


def general(
    a: torch.Tensor, started: syevd.Speculation = None
) -> tuple[torch.Tensor, torch.Tensor]:
    if small.supports(a):  # n ≤ 64: one launch, a CTA for each matrix
        return small.solve(a, "fast")
    if syevd.supports(a):  # sytrd, stedc and ormtr; in two stages for a few large matrices
        return syevd.solve(a, "fast", started)
    if not a.is_cuda:
        return torch.linalg.eigh(a)
    if a.shape[-1] <= 32:
        return cusolver.syevj_batched(a)
    return cusolver.xsyev_batched(a)


def custom_kernel(data: input_t) -> output_t:
    a = data.contiguous()
    if involution.worth_probing(a):  # A² ≈ I, verified for each matrix
        probe = involution.Probe(a)
        started = syevd.speculative_start(a, cancelled=probe.answer)  # while the host waits
        values, vectors = involution.solve(a, general) if probe.wait() else general(a, started)
    else:
        values, vectors = general(a)
    return vectors, values

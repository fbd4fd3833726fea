"""Launches sytrd in fp16: pack.cu, cluster_f16.cu down to 512 columns, and block_f16.cu.

That last kernel needs setmaxnreg and 227 KB. On other cards cluster_f16.cu goes on to the end.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import KB, Gpu
from kernelcup.kernels.eigensolver import launches
from kernelcup.kernels.eigensolver.clear import zeros
from kernelcup.kernels.eigensolver.sytrd import Reduction, f16_plan, padded_order
from kernelcup.kernels.eigensolver.sytrd.f16_plan import Stage

_PACK, _CLUSTER, _BLOCK = (
    Path(__file__).with_name(f"{name}.cu") for name in ("pack", "cluster_f16", "block_f16")
)
_CLUSTER_THREADS, _BLOCK_THREADS = 512, 384
_RETRY_CTAS = 1024  # about one wave, since most of them have nothing to do


class PartialReduction(NamedTuple):
    """The first `columns` are reduced, and one SM can hold the rest of a matrix."""

    reduction: Reduction
    packed: Tensor  # as packed.cuh lays it out
    columns: int
    norms: Tensor  # likewise
    # Scratch for `finish`, which must free no memory: what comes next may run on another stream.
    fragments: Tensor | None = None

    def part(self, matrices: slice) -> "PartialReduction":
        return self._replace(
            reduction=Reduction(*(tensor[matrices] for tensor in self.reduction)),
            packed=self.packed[matrices],
            norms=self.norms[matrices],
        )


def holds(n: int) -> bool:
    """Whether the current stream has clusters for this order."""
    return n <= f16_plan.largest_order(jit.current_gpu())


def reduce(
    a: Tensor, counters: Tensor | None = None, stages: list[Stage] | None = None
) -> Reduction:
    """Reduces the lower triangles of contiguous fp32 `a`, storing the matrix and V in fp16.

    `counters`, zeroed int32 [2, 32, 16, 12], gets the two kernels' cycles (cycle_counters.cuh).
    `stages` override the plan for cluster_f16.cu.
    """
    of_cluster, of_block = (None, None) if counters is None else counters
    partial = begin(a, counters=of_cluster, stages=stages)
    finish(partial, counters=of_block)
    return partial.reduction


def begin(
    a: Tensor,
    cancelled: Tensor | None = None,
    counters: Tensor | None = None,
    stages: list[Stage] | None = None,
) -> PartialReduction:
    """All of `reduce` but its last kernel. The result is void if the flag `cancelled` is set."""
    batch, n, _ = a.shape
    padded = padded_order(n)
    side = -(-padded // 64)
    blocks = side * (side + 1) // 2
    norms, scales = zeros(a, batch, 4), a.new_empty(batch)
    packed = a.new_empty(batch, blocks, 64 * 64, dtype=torch.float16)
    arguments = (a, cancelled, norms, packed, scales, n, padded, blocks)
    for retry, ctas in enumerate((blocks, min(blocks, -(-_RETRY_CTAS // batch)))):
        launches.load(_PACK, "pack", RETRY=retry).launch(batch * ctas, 128, *arguments, ctas)

    taus, diagonal, offdiagonal = (a.new_empty(batch, padded) for _ in range(3))
    reflectors = packed.new_empty(batch, padded, padded)
    partial = PartialReduction(
        Reduction(reflectors, taus, diagonal, offdiagonal, scales), packed, 0, norms
    )
    gpu = jit.current_gpu()
    if padded > f16_plan.BLOCK_ORDER:
        for stage in stages or _stages(batch, padded, gpu, a.device):
            # CTAs that talk through L2 must all run at once.
            ctas = stage.cluster_size * stage.clusters
            rounds = -(-batch // (gpu.sm_count // ctas)) if stage.clusters > 1 else 1
            for i in range(rounds):
                matrices = slice(batch * i // rounds, batch * (i + 1) // rounds)
                part = partial.part(matrices) if rounds > 1 else partial
                _in_clusters(part, stage, gpu, cancelled, counters)
            partial = partial._replace(columns=padded - stage.remaining)
    if _has_block_kernel(gpu):
        return partial
    return partial._replace(fragments=packed.new_empty(batch, f16_plan.BLOCK_ORDER, 32))


def finish(
    partial: PartialReduction, matrices: slice = slice(None), counters: Tensor | None = None
) -> None:
    """Completes `partial.reduction` for this run of matrices."""
    reduction, packed, done = partial[:3]
    (batch, blocks, _), padded = packed.shape, reduction.taus.shape[1]
    if not _has_block_kernel(gpu := jit.current_gpu()):
        partial = partial.part(matrices)
        for stage in f16_plan.last_stages(padded - done):
            _in_clusters(partial, stage, gpu, None, counters)
            partial = partial._replace(columns=padded - stage.remaining)
        return
    chosen, shared = range(batch)[matrices], gpu.arch.shared_per_block
    arguments = (packed, chosen.start, blocks, padded, *reduction.outputs, counters)
    kernel = _block_kernel(shared, counters is not None)
    kernel.launch(len(chosen), _BLOCK_THREADS, *arguments, shared=shared)


def _has_block_kernel(gpu: Gpu) -> bool:
    return gpu.arch.setmaxnreg and gpu.arch.shared_per_block >= 227 * KB


def _block_kernel(shared: int, count_cycles: bool = False) -> jit.Kernel:
    return launches.load(_BLOCK, "sytrd_block_f16", SHARED_BYTES=shared, COUNT_CYCLES=count_cycles)


def _cluster_kernel(side: int, size: int, clusters: int, count_cycles: bool = False) -> jit.Kernel:
    shape = {"SIDE": side, "CLUSTER_SIZE": size, "CLUSTERS": clusters}
    return launches.load(_CLUSTER, "sytrd_cluster_f16", **shape, COUNT_CYCLES=count_cycles)


def _in_clusters(
    partial: PartialReduction,
    stage: Stage,
    gpu: Gpu,
    cancelled: Tensor | None,
    counters: Tensor | None,
) -> None:
    reduction, packed, done, norms, fragments = partial
    (batch, blocks, _), padded = packed.shape, reduction.taus.shape[1]
    cluster_size, clusters, remaining = stage
    alone = cluster_size == 1
    side = f16_plan.lone_frame_side(padded - done) if alone else f16_plan.frame_side(padded)
    shared = gpu.arch.shared_per_block
    if fragments is None:
        fragments = packed.new_empty(batch, clusters, 64 * side, 32)
    # For each vector warp, a double-buffered packet from each cluster: a few int2 a lane.
    packets = (batch, cluster_size, 4, 2, clusters, 9 if alone else 5, 32, 2)
    exchange = zeros(packed, *packets) if clusters > 1 else None
    kernel = _cluster_kernel(side, cluster_size, clusters, counters is not None)
    kernel.launch(
        batch * clusters * cluster_size,
        _CLUSTER_THREADS,
        *(packed, blocks, padded, padded - done, remaining, norms, cancelled, fragments, exchange),
        *(*reduction.outputs, counters),
        shared=shared,
        cluster=cluster_size,
        cooperative=clusters > 1,
    )


@functools.lru_cache(maxsize=256)
def _stages(batch: int, padded: int, gpu: Gpu, device: torch.device) -> list[Stage]:
    """`device` is in the key, as two cards of one model may group their SMs differently."""
    shared = gpu.arch.shared_per_block

    def occupancy(size: int) -> int:  # Any kernel that fills an SM tells, and we need this one.
        kernel, threads = (
            (_block_kernel(shared), _BLOCK_THREADS)
            if _has_block_kernel(gpu)
            else (_cluster_kernel(f16_plan.lone_frame_side(256), 1, 1), _CLUSTER_THREADS)
        )
        return kernel.resident_blocks(threads, shared=shared, cluster=size) // size

    return f16_plan.plan(batch, padded, gpu, occupancy)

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
_CLUSTER_THREADS = 512
_RETRY_CTAS = 1024  # about one wave, since most of them have nothing to do


class Frame(NamedTuple):
    """One build of block_f16.cu. The fields are its macros."""

    tiles: int
    least_tiles: int
    owners: int
    groups: int
    held_tiles: int
    ctas_per_sm: int
    matrix_registers: int
    vector_registers: int

    @property
    def threads(self) -> int:
        return 32 * self.owners * (self.groups + 1)


ONE_SM = Frame(32, 0, 4, 2, 30, 1, 208, 88)
# For a batch of several waves, these take over the last 256 columns. Their two launches pay from
# this many entries for each SM.
TAIL_FRAMES = (Frame(16, 8, 4, 1, 23, 2, 168, 88), Frame(8, 0, 1, 1, 18, 5, 168, 168))
LEAST_ENTRIES_FOR_TAIL = 2**18


class PartialReduction(NamedTuple):
    """The last wave has `columns` reduced, and the `earlier` matrices all but their `tail`."""

    reduction: Reduction
    packed: Tensor  # as packed.cuh lays it out
    norms: Tensor  # likewise
    negligible: Tensor  # see block_f16_deflation.cuh
    a: Tensor
    tolerance: float
    columns: int = 0
    earlier: int = 0
    tail: int = 0  # the last columns of every matrix, which `finish` reduces
    # Scratch for `last_wave`, which must free no memory: what follows may run on another stream.
    fragments: Tensor | None = None

    def part(self, matrices: slice) -> "PartialReduction":
        """For cluster_f16.cu, which needs no other field cut."""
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
    last_wave(partial, counters=of_block)
    finish(partial)
    return partial.reduction


def begin(
    a: Tensor,
    cancelled: Tensor | None = None,
    counters: Tensor | None = None,
    stages: list[Stage] | None = None,
    tolerance: float = 0.0,
) -> PartialReduction:
    """The start of `reduce`. It leaves the tail, and the last 512 columns of the last wave.

    The trailing matrix may be taken for zero, once that changes A by under `tolerance`·‖A‖₁.
    The result is void if the flag `cancelled` is set.
    """
    batch, n, _ = a.shape
    padded, gpu = padded_order(n), jit.current_gpu()
    side = -(-padded // 64)
    packed = a.new_empty(batch, side * (side + 1) // 2, 64 * 64, dtype=torch.float16)
    taus, diagonal, offdiagonal = (a.new_empty(batch, padded) for _ in range(3))
    reflectors = packed.new_empty(batch, padded, padded)
    reduction = Reduction(reflectors, taus, diagonal, offdiagonal, a.new_empty(batch))
    norms, negligible = zeros(a, batch, 4), a.new_empty(batch)
    partial = PartialReduction(reduction, packed, norms, negligible, a, tolerance)
    _pack(partial, cancelled)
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
    if not _has_block_kernel(gpu):
        partial = partial._replace(fragments=packed.new_empty(batch, f16_plan.BLOCK_ORDER, 32))
    earlier = (batch - 1) // gpu.sm_count * gpu.sm_count
    if earlier and _has_block_kernel(gpu):
        tail, entries = 16 * TAIL_FRAMES[0].tiles, batch * padded**2
        if padded > tail and entries >= LEAST_ENTRIES_FOR_TAIL * gpu.sm_count:
            partial = partial._replace(tail=tail)
    if earlier:
        _last_columns(partial, range(earlier), cancelled, None)
    return partial._replace(earlier=earlier)


def last_wave(partial: PartialReduction, counters: Tensor | None = None) -> None:
    """Takes the matrices that `begin` left as far as the others."""
    _last_columns(partial, range(partial.earlier, len(partial.packed)), None, counters)


def finish(partial: PartialReduction) -> None:
    """Completes `partial.reduction`, after `last_wave`."""
    for frame in TAIL_FRAMES if partial.tail else ():
        _in_blocks(partial, frame, range(len(partial.packed)), None, None)


def _pack(partial: PartialReduction, cancelled: Tensor | None) -> None:
    (batch, blocks, _), a, n = partial.packed.shape, partial.a, partial.a.shape[-1]
    outputs = (partial.norms, partial.packed, partial.reduction.scales)
    for retry, ctas in enumerate((blocks, min(blocks, -(-_RETRY_CTAS // batch)))):
        kernel = launches.load(_PACK, "pack", RETRY=retry)
        kernel.launch(batch * ctas, 128, a, cancelled, *outputs, n, padded_order(n), blocks, ctas)


def _last_columns(
    partial: PartialReduction, matrices: range, cancelled: Tensor | None, counters: Tensor | None
) -> None:
    if _has_block_kernel(gpu := jit.current_gpu()):
        _in_blocks(partial, ONE_SM, matrices, cancelled, counters)
        return
    partial = partial.part(slice(matrices.start, matrices.stop))
    padded = partial.reduction.taus.shape[1]
    for stage in f16_plan.last_stages(padded - partial.columns):
        _in_clusters(partial, stage, gpu, cancelled, counters)
        partial = partial._replace(columns=padded - stage.remaining)


def _has_block_kernel(gpu: Gpu) -> bool:
    return gpu.arch.setmaxnreg and gpu.arch.shared_per_block >= 227 * KB


def _block_kernel(frame: Frame, count_cycles: bool = False) -> jit.Kernel:
    macros = {name.upper(): value for name, value in frame._asdict().items()}
    return launches.load(_BLOCK, "sytrd_block_f16", **macros, COUNT_CYCLES=count_cycles)


def _in_blocks(
    partial: PartialReduction,
    frame: Frame,
    matrices: range,
    cancelled: Tensor | None,
    counters: Tensor | None,
) -> None:
    reduction, packed, _, negligible, a, tolerance = partial[:6]
    padded, gpu = reduction.taus.shape[1], jit.current_gpu()
    left = partial.tail // 16 if frame is ONE_SM else frame.least_tiles
    _block_kernel(frame, counters is not None).launch(
        len(matrices),
        frame.threads,
        *(a, a.shape[-1], reduction.scales, tolerance, negligible, gpu.sm_count),
        *(packed, matrices.start, packed.shape[1], padded, left, cancelled),
        *(*reduction.outputs, counters),
        shared=(gpu.arch.shared_per_block + KB) // frame.ctas_per_sm - KB,
    )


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
    (reduction, packed, norms), done, fragments = partial[:3], partial.columns, partial.fragments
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
            (_block_kernel(ONE_SM), ONE_SM.threads)
            if _has_block_kernel(gpu)
            else (_cluster_kernel(f16_plan.lone_frame_side(256), 1, 1), _CLUSTER_THREADS)
        )
        return kernel.resident_blocks(threads, shared=shared, cluster=size) // size

    return f16_plan.plan(batch, padded, gpu, occupancy)

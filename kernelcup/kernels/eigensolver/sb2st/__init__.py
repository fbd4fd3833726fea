"""The second of two stages: from a band to tridiagonal form by bulge chasing (LAPACK's sb2st).

The chase is bound by latency and needs few SMs. Its reflectors are applied in the order in which
they are made, so `apply` can run beside it on the others.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit, tensor_map
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.eigensolver import clear
from kernelcup.kernels.eigensolver.occupancy import largest_cluster_for_each

BAND = 32
_PASS_GROUPS, _PRODUCT_SHAPE, _PRODUCT_BYTES = 4, (128, 64), 16384  # layout.cuh
_MAX_POSITIONS, _RELAYS, _LINK_WORDS = 8, 3, 640  # chase.cu
_THREADS, _ROWS, _BUFFERS = 320, 128, 6  # apply_blocks.cu
# From this order, launches of several waves waste fewer SMs. Their products fit in one input.
_LARGE_ORDER, _LARGE_PASSES = 4096, 7
_CLUSTER_SIZES = (2, 4, 8, 16)


class _Plan(NamedTuple):
    positions: int  # in a CTA
    cluster: int
    clusters: int  # for a matrix
    matrices: int  # in a launch

    @property
    def ctas(self) -> int:
        return self.cluster * self.clusters

    @property
    def threads(self) -> int:
        return 32 * (2 * self.positions + _RELAYS * (self.clusters > 1))


def supports(n: int) -> bool:
    """Whether the current stream's SMs can hold a band of this order."""
    return _plan(1, -(-n // BAND), jit.current_gpu()).matrices > 0


class Reduction:
    """Qᵀ·A·Q = T for contiguous fp32 `band` [batch, n, BAND + 1], with A[j + k, j] at [:, j, k].

    n is a multiple of BAND, and A's norm is zero or from 2⁻²⁰ to 2³⁰. Rows of zeros at the end stay
    apart from the others. All memory is allocated here, and `run` starts the chase.
    """

    def __init__(self, band: Tensor, vectors: bool = True) -> None:
        (batch, n, _), gpu = band.shape, jit.current_gpu()
        self._band, self._tiles = band, (tiles := n // BAND)
        self._plan = plan = _plan(batch, tiles, gpu)
        if n % BAND or not plan.matrices:
            raise ValueError(f"{gpu} cannot chase a band of order {n}")
        self.diagonal, self.offdiagonal = band.new_empty(2, batch, n + 1)[:, :, :n]
        # Each launch of the back-transform takes enough passes to fill the idle SMs.
        self._slabs, passes = batch * -(-n // _ROWS), -(-tiles // _PASS_GROUPS)
        self.idle_sms = gpu.sm_count - plan.matrices * plan.ctas
        at_once = max(self.idle_sms // self._slabs, _LARGE_PASSES if n >= _LARGE_ORDER else 1)
        self._groups = min(tiles, _PASS_GROUPS * at_once)
        words = batch * plan.clusters * _LINK_WORDS, passes, passes * (1 + self._slabs)
        self._links, self._progress, self._counters = clear.zeros(band, sum(words)).split(words)
        self._reflectors = self._products = None
        if vectors:
            self._reflectors = band.new_empty(batch, self._blocks(tiles), BAND, BAND)
            shape = batch * self._blocks(self._groups), *_PRODUCT_SHAPE
            self._products = band.new_empty(shape, dtype=torch.float16)

    def run(self) -> None:
        """Fills `diagonal` and `offdiagonal`, [batch, n], whose entry k couples k and k + 1."""
        (batch, n), plan = self.diagonal.shape, self._plan
        self._stream = _current_stream(self._band)
        for first in range(0, batch, plan.matrices):
            _chase(plan.cluster).launch(
                (plan.ctas, min(plan.matrices, batch - first)),
                plan.threads,
                *(self._band, self.diagonal, self.offdiagonal, self._reflectors),
                *(self._progress, self._links, n, first, plan.positions),
                shared=jit.current_gpu().arch.shared_per_block,  # Other work would slow its SMs.
                cluster=plan.cluster,
                cooperative=plan.clusters > 1,
            )

    def apply(self, x: Tensor) -> None:
        """x ← x·Q, once, for contiguous, orthogonal fp32 `x` [batch, n, n].

        The columns' lengths drift by up to n/16 ulps.

        Call it after `run`. On another stream it follows the chase, and that stream need only have
        waited for the constructor's work.
        """
        if self._products is None:
            raise ValueError("this reduction keeps no vectors")
        (batch, n, _), tiles, stride = x.shape, self._tiles, self._blocks(self._groups)
        products = tensor_map.describe(self._products, (1, *_PRODUCT_SHAPE))
        rows = tensor_map.describe(x.view(torch.float16), (1, _ROWS, 2 * BAND))
        for first in range(0, tiles, self._groups):
            groups = min(self._groups, tiles - first)
            passes, before = -(-groups // _PASS_GROUPS), first // _PASS_GROUPS
            if _current_stream(x) != self._stream:
                for i in range(before, before + passes):
                    jit.wait_for_count(self._progress[i], batch * (tiles - i * _PASS_GROUPS))
            arguments = self._reflectors, products, tiles, first, stride
            _load("form_blocks").launch(
                (tiles - first, groups, batch), 2 * BAND, *arguments, shared=_PRODUCT_BYTES + 1024
            )
            counters = self._counters[before * (1 + self._slabs) :]
            _load("apply_blocks").launch(
                self._slabs * passes,
                _THREADS,
                *(rows, products, counters, batch, n, first, stride),
                shared=_BUFFERS * _PRODUCT_BYTES + 1024,
            )

    def _blocks(self, groups: int) -> int:
        return groups * self._tiles - groups * (groups - 1) // 2


@functools.cache
def _plan(batch: int, tiles: int, gpu: Gpu) -> _Plan:
    """One cluster for each matrix, as large as can be, since a link between two is slow."""
    sizes = [size for size in _CLUSTER_SIZES if size <= tiles]
    cluster = largest_cluster_for_each(batch, sizes, gpu)
    while cluster * _MAX_POSITIONS < tiles and 2 * cluster <= gpu.max_cluster:
        cluster *= 2
    clusters = -(-tiles // (cluster * _MAX_POSITIONS))
    positions = -(-tiles // (cluster * clusters))
    plan, shared = _Plan(positions, cluster, clusters, batch), gpu.arch.shared_per_block
    if clusters == 1:
        return plan
    resident = _chase(cluster).resident_blocks(plan.threads, shared=shared, cluster=cluster)
    return plan._replace(matrices=min(batch, resident // plan.ctas))


def _current_stream(x: Tensor) -> int | None:
    return torch._C._cuda_getCurrentRawStream(x.get_device()) if x.is_cuda else None


def _chase(cluster: int) -> jit.Kernel:
    return _load("chase", CLUSTERED=cluster > 1)


def _load(name: str, **defines: int) -> jit.Kernel:
    return jit.load(Path(__file__).with_name(f"{name}.cu"), name, **defines)

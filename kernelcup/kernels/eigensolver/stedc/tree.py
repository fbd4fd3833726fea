"""Launches the tree of eigenvalues, which leaves the generators of each level's vector update."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.eigensolver import launches
from kernelcup.kernels.eigensolver.occupancy import largest_cluster_for_each
from kernelcup.kernels.eigensolver.precision import PhasePrecision

LEAF = 64  # Blocks up to this size keep their vectors in fp32.
SPAN = 512  # rows that one launch merges. Above that, each step of a merge is a launch.
SPAN_LEVELS = (SPAN // LEAF).bit_length() - 1

# The numbers of rows that laed1.cuh and generators.cuh lay out.
_STATE_ROWS, _GENERATOR_ROWS, _SCRATCH_ROWS = 4, 6, 8
_STAGED_ROWS = {1: 1, 2: 2, 3: 3, 4: 3}  # of shared memory, for each step of laed1_grid.cu
_THREADS = 256
_LEAVES, _LAED1_BLOCK, _LAED1_GRID, _LASRT = (
    Path(__file__).with_name(f"{name}.cu")
    for name in ("leaves", "laed1_block", "laed1_grid", "lasrt")
)


def choose_cluster(spans: int, gpu: Gpu) -> tuple[int, int]:
    """The SMs for each span, and log₂ of the eigenpairs that a warp takes there."""
    cluster = largest_cluster_for_each(spans, (2, 4, 8), gpu)
    return cluster, 6 - cluster.bit_length()


def choose_log_groups(batch: int, padded: int, sm_count: int) -> int:
    """A warp takes 2^this eigenpairs: all it can, once each SM has about 48 warps."""
    return min(5, max(1, (batch * padded // (48 * sm_count)).bit_length() - 1))


class Tree:
    def __init__(
        self, diagonal: Tensor, offdiagonal: Tensor, padded: int, precision: PhasePrecision
    ) -> None:
        self._bands = (
            diagonal,
            np.int64(diagonal.stride(0)),
            offdiagonal,
            np.int64(offdiagonal.stride(0)),
        )
        self._batch, self._n = diagonal.shape
        self._padded, self._precision = padded, precision
        self._gpu = jit.current_gpu()
        self.levels = max(1, ((padded - 1) // LEAF).bit_length())
        batch, real = self._batch, self._precision.secular
        self._norm_bounds = diagonal.new_empty(batch, 2)  # of the whole, and of its first rows
        self._state = diagonal.new_empty(batch, _STATE_ROWS, padded, dtype=real)
        self.generators = diagonal.new_empty(
            batch, self.levels, _GENERATOR_ROWS, padded, dtype=real
        )

    def solve_spans(self, rows: range, leaves: Tensor) -> None:
        """Solves each span of `rows`, which are the first ones or all the rest.

        `leaves`, fp16 [B, 2, padded, LEAF], gets the leaves' split vectors.
        """
        shape = (self._padded, rows.start, rows.stop, self.levels, self._precision.deflation)
        self._load(_LEAVES).launch(
            self._ctas(rows.stop, LEAF),
            LEAF,
            *(*self._bands, self._n, *shape, self._norm_bounds, self._state, leaves),
        )
        spans = self._ctas(len(rows), SPAN)
        cluster, log_groups = choose_cluster(spans, self._gpu)
        # CTAs that start early, beside other kernels, would pair up unless each filled half an SM.
        half_an_sm = (self._gpu.arch.shared_per_block + 1024) // 2
        sharing = {"CLUSTER_SIZE": cluster, "LOG_GROUPS": log_groups}
        self._load(_LAED1_BLOCK, **sharing, EXTRAPOLATES=self._precision.rough).launch(
            spans * cluster,
            32 * -(-min(SPAN, len(rows)) // (cluster << log_groups)),
            *(self._state, self.generators, *shape),
            shared=half_an_sm - _SCRATCH_ROWS * SPAN * self._state.itemsize if cluster > 1 else 0,
            cluster=cluster,
            pdl=True,
        )

    def merge_spans(self) -> tuple[Tensor, Tensor]:
        """The eigenvalues [B, n], ascending, and where each pair of the last merge went."""
        batch, padded, state, levels = self._batch, self._padded, self._state, self.levels
        log_groups = choose_log_groups(batch, padded, self._gpu.sm_count)
        rough = self._precision.rough
        slices = self._ctas(padded, _THREADS // 32 << log_groups)
        if levels > SPAN_LEVELS:
            scratch = state.new_empty(batch, _SCRATCH_ROWS, padded)
        for level in range(SPAN_LEVELS, levels):
            for step, rows in _STAGED_ROWS.items():
                shared = rows * min(2 * LEAF << level, padded) * state.itemsize
                staged = shared <= self._gpu.arch.shared_per_block
                self._load(_LAED1_GRID, STEP=step, STAGED=staged, EXTRAPOLATES=rough).launch(
                    slices,
                    _THREADS,
                    *(state, self.generators, scratch, padded, levels, level, log_groups),
                    self._precision.deflation,
                    shared=shared if staged else 0,
                    pdl=True,
                )
        values = self._norm_bounds.new_empty(batch, self._n)
        ranks = values.new_empty(batch, padded, dtype=torch.int32)
        self._load(_LASRT).launch(
            slices,
            _THREADS,
            *(state, self._norm_bounds, self._n, padded, log_groups, values, ranks),
            shared=padded * state.itemsize,
            pdl=True,
        )
        return values, ranks

    def _ctas(self, rows: int, rows_each: int) -> int:
        return self._batch * -(-rows // rows_each)

    def _load(self, source: Path, **defines: int) -> jit.Kernel:
        fp64, rough = self._precision.secular == torch.float64, self._precision.rough
        return launches.load(source, source.stem, FP64=fp64, ROUGH=rough, **defines)

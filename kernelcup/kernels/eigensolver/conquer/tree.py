"""Launches the tree of eigenvalues, which leaves a recipe for each level's merge of the vectors."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.plain.conquer import ACCURACY, LEAF

SPAN = 512  # rows that one launch joins. Above that, each step of a join is spread over the card.
SPAN_LEVELS = (SPAN // LEAF).bit_length() - 1

# The numbers of rows that join.cuh lays out.
_STATE_ROWS, _RECIPE_ROWS, _SCRATCH_ROWS = 4, 6, 8
_STAGED_ROWS = {1: 1, 2: 2, 3: 3, 4: 3}  # of shared memory, for each step of spread.cu
_THREADS = 256
# Blocks that start early, beside other kernels, would pair up on an SM unless they filled this.
_HALF_AN_SM = 114 * 1024
_LEAVES, _SUBTREE, _SPREAD, _ASCENDING = (
    Path(__file__).with_name(f"{name}.cu") for name in ("leaves", "subtree", "spread", "ascending")
)


def choose_cluster(spans: int, sm_count: int) -> tuple[int, int]:
    """The SMs for each span, and log₂ of the eigenpairs that a warp takes there."""
    # Clusters can't span the chip's groups of SMs, which wastes about one SM in ten.
    cluster = max(size for size in (1, 2, 4, 8) if size == 1 or size * spans <= sm_count * 10 // 11)
    return cluster, 6 - cluster.bit_length()


def choose_log_teams(batch: int, padded: int, sm_count: int) -> int:
    """A warp takes 2^this eigenpairs: all it can, once each SM has about 48 warps."""
    return min(5, max(1, (batch * padded // (48 * sm_count)).bit_length() - 1))


class Tree:
    def __init__(self, diagonal: Tensor, offdiagonal: Tensor, padded: int, precision: str) -> None:
        self._bands = (
            diagonal,
            np.int64(diagonal.stride(0)),
            offdiagonal,
            np.int64(offdiagonal.stride(0)),
        )
        self._batch, self._n = diagonal.shape
        self._padded, self._accuracy = padded, ACCURACY[precision]
        self._sm_count = jit.device_limits(diagonal.device).sm_count
        self.levels = max(1, ((padded - 1) // LEAF).bit_length())
        batch, real = self._batch, self._accuracy.real
        self._units = diagonal.new_empty(batch, 2)  # of the whole matrix, and of its first rows
        self._state = diagonal.new_empty(batch, _STATE_ROWS, padded, dtype=real)
        self.recipes = diagonal.new_empty(batch, self.levels, _RECIPE_ROWS, padded, dtype=real)

    def grow_spans(self, rows: range, leaves: Tensor) -> None:
        """Solves each span of `rows`, which are the first ones or all the rest.

        `leaves`, fp16 [B, 2, padded, LEAF], gets the leaves' split vectors.
        """
        shape = (self._padded, rows.start, rows.stop, self.levels, self._accuracy.negligible)
        self._load(_LEAVES).launch(
            self._blocks(rows.stop, LEAF),
            LEAF,
            *(*self._bands, self._n, *shape, self._units, self._state, leaves),
        )
        spans = self._blocks(len(rows), SPAN)
        cluster, log_teams = choose_cluster(spans, self._sm_count)
        self._load(_SUBTREE, CLUSTER=cluster, LOG_TEAMS=log_teams).launch(
            spans * cluster,
            32 * -(-min(SPAN, len(rows)) // (cluster << log_teams)),
            *(self._state, self.recipes, *shape),
            shared=_HALF_AN_SM - _SCRATCH_ROWS * SPAN * self._state.itemsize if cluster > 1 else 0,
            cluster=cluster,
            overlap=True,
        )

    def join_spans(self) -> tuple[Tensor, Tensor]:
        """The eigenvalues [B, n], ascending, and where each pair of the last join went."""
        batch, padded, state, levels = self._batch, self._padded, self._state, self.levels
        log_teams = choose_log_teams(batch, padded, self._sm_count)
        slices = self._blocks(padded, _THREADS // 32 << log_teams)
        if levels > SPAN_LEVELS:
            scratch = state.new_empty(batch, _SCRATCH_ROWS, padded)
        for level in range(SPAN_LEVELS, levels):
            for step, rows in _STAGED_ROWS.items():
                self._load(_SPREAD, STEP=step).launch(
                    slices,
                    _THREADS,
                    *(state, self.recipes, scratch, padded, levels, level, log_teams),
                    self._accuracy.negligible,
                    shared=rows * min(2 * LEAF << level, padded) * state.itemsize,
                    overlap=True,
                )
        values = self._units.new_empty(batch, self._n)
        ranks = values.new_empty(batch, padded, dtype=torch.int32)
        self._load(_ASCENDING).launch(
            slices,
            _THREADS,
            *(state, self._units, self._n, padded, log_teams, values, ranks),
            shared=padded * state.itemsize,
            overlap=True,
        )
        return values, ranks

    def _blocks(self, rows: int, rows_each: int) -> int:
        return self._batch * -(-rows // rows_each)

    def _load(self, source: Path, **defines: int) -> jit.Kernel:
        return jit.load(source, source.stem, HIGH=self._accuracy.real == torch.float64, **defines)

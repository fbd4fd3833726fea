"""Launches the tree of eigenvalues, which leaves a recipe for each level's merge of the vectors."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.plain.conquer import ACCURACY, LEAF

# The numbers of rows that join.cuh lays out.
_STATE_ROWS, _RECIPE_ROWS, _SCRATCH_ROWS = 4, 6, 8
_STAGED_ROWS = {1: 1, 2: 2, 3: 3, 4: 3}  # of shared memory, for each step of spread.cu
_THREADS = 256
_LEAVES, _SUBTREE, _SPREAD, _ASCENDING = (
    Path(__file__).with_name(f"{name}.cu") for name in ("leaves", "subtree", "spread", "ascending")
)


class Tree(NamedTuple):
    values: Tensor  # [B, n], ascending
    ranks: Tensor  # [B, padded], where each pair of the last join went
    leaves: Tensor  # [B, 2, padded, LEAF], the leaves' split vectors
    recipes: Tensor  # [B, levels, rows, padded]


def choose_span(batch: int, padded: int, sm_count: int) -> int:
    """The largest blocks that one thread block joins. Above that, joins spread over the card."""
    return 512 if padded <= 384 or batch * padded >= 256 * sm_count else 128


def choose_log_teams(batch: int, padded: int, sm_count: int) -> int:
    """A warp takes 2^this eigenpairs: all it can, once each SM has about 48 warps."""
    return min(5, max(1, (batch * padded // (48 * sm_count)).bit_length() - 1))


def grow_tree(diagonal: Tensor, offdiagonal: Tensor, padded: int, precision: str) -> Tree:
    batch, n = diagonal.shape
    real, negligible = ACCURACY[precision].real, ACCURACY[precision].negligible
    high = real == torch.float64
    levels = max(1, ((padded - 1) // LEAF).bit_length())
    sm_count = jit.device_limits(diagonal.device).sm_count
    units = diagonal.new_empty(batch)
    state = diagonal.new_empty(batch, _STATE_ROWS, padded, dtype=real)
    tree = Tree(
        values=diagonal.new_empty(batch, n),
        ranks=diagonal.new_empty(batch, padded, dtype=torch.int32),
        leaves=diagonal.new_empty(batch, 2, padded, LEAF, dtype=torch.float16),
        recipes=diagonal.new_empty(batch, levels, _RECIPE_ROWS, padded, dtype=real),
    )

    def blocks(rows_each: int) -> int:
        return batch * -(-padded // rows_each)

    bands = (diagonal, np.int64(diagonal.stride(0)), offdiagonal, np.int64(offdiagonal.stride(0)))
    jit.load(_LEAVES, "leaves", HIGH=high).launch(
        blocks(LEAF), LEAF, *bands, n, padded, levels, negligible, units, state, tree.leaves
    )

    span = min(choose_span(batch, padded, sm_count), LEAF << levels)
    own_levels = (span // LEAF).bit_length() - 1
    jit.load(_SUBTREE, "subtree", HIGH=high, SPAN=span).launch(
        blocks(span),
        min(span, padded),
        *(state, tree.recipes, padded, levels, own_levels, negligible),
        shared=_SCRATCH_ROWS * span * real.itemsize,
        overlap=True,
    )

    log_teams = choose_log_teams(batch, padded, sm_count)
    slices = blocks(_THREADS // 32 << log_teams)
    if own_levels < levels:
        scratch = state.new_empty(batch, _SCRATCH_ROWS, padded)
    for level in range(own_levels, levels):
        for step, rows in _STAGED_ROWS.items():
            jit.load(_SPREAD, "spread", HIGH=high, STEP=step).launch(
                slices,
                _THREADS,
                *(state, tree.recipes, scratch, padded, levels, level, log_teams, negligible),
                shared=rows * min(2 * LEAF << level, padded) * real.itemsize,
                overlap=True,
            )

    jit.load(_ASCENDING, "ascending", HIGH=high).launch(
        slices,
        _THREADS,
        *(state, units, n, padded, log_teams, tree.values, tree.ranks),
        shared=padded * real.itemsize,
        overlap=True,
    )
    return tree

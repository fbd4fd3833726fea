"""Launches merge.cu, which joins the partial results of split keys."""

from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.attention.call import DTYPES

SOURCE = Path(__file__).with_name("merge.cu")
_WEIGHT_FLOATS = 4  # behind the columns of a Partial
_LOADS_IN_FLIGHT = 8  # splits that one thread reads at once


def new_partials(q: Tensor, splits: int, columns: int) -> Tensor:
    """Room for a Partial (partial.cuh) for each query vector and split."""
    shape = (q.numel() // q.shape[3], splits, columns + _WEIGHT_FLOATS)
    return q.new_empty(shape, dtype=torch.float32)


def merge(partials: Tensor, q: Tensor) -> Tensor:
    vectors, splits, width = partials.shape
    quads = (width - _WEIGHT_FLOATS) // 4
    slices = 2 if splits <= 2 * _LOADS_IN_FLIGHT else 8
    out = q.new_empty(q.shape)
    kernel = jit.load(SOURCE, "merge", QUADS=quads, SLICES=slices, OUTPUT=DTYPES.index(q.dtype))
    kernel.launch(
        vectors,
        quads * slices,
        partials,
        out,
        splits,
        q.shape[3],
        shared=slices * width * 4,
        overlap=True,
    )
    return out

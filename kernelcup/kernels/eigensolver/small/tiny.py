"""Matrices of order up to 8: a thread for each, in fp32 or fp64."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelcup.kernels import jit

LARGEST_ORDER = 8

_SOURCE, _THREADS = Path(__file__).with_name("syevj_thread.cu"), 64


def solve(a: Tensor) -> tuple[Tensor, Tensor]:
    """(L, Q) for contiguous [batch, n, n], from its lower triangle."""
    vectors = a.new_empty(a.shape)
    return _launch(a, vectors), vectors.mT


def eigenvalues(a: Tensor) -> Tensor:
    return _launch(a, None)


def _launch(a: Tensor, vectors: Tensor | None) -> Tensor:
    batch, n, _ = a.shape
    values, is_double = a.new_empty(batch, n), a.dtype == torch.float64
    kernel = jit.load(
        _SOURCE, "syevj_thread", N=n, FP64=is_double, WITH_VECTORS=vectors is not None
    )
    kernel.launch(-(-batch // _THREADS), _THREADS, a, values, vectors, np.int64(batch))
    return values

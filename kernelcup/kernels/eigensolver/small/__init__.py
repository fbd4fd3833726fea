"""Matrices of order up to 64: one launch, a CTA for each matrix, in fp32."""

import functools
from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit

SOURCE = Path(__file__).with_name("syev_block.cu")
LARGEST_ORDER = 64


def supports(a: Tensor) -> bool:
    return a.shape[-1] <= LARGEST_ORDER and jit.can_launch(a.device) and _has_room(a.device)


def solve(a: Tensor, precision: str = "high") -> tuple[Tensor, Tensor]:
    """(L, Q) for contiguous fp32 [batch, n, n], from its lower triangle.

    A matrix that holds NaN or Inf gets NaN throughout.
    """
    vectors = a.new_empty(a.shape)
    return _launch(a, vectors, precision), vectors.mT


def eigenvalues(a: Tensor, precision: str = "high") -> Tensor:
    return _launch(a, None, precision)


def _launch(a: Tensor, vectors: Tensor | None, precision: str) -> Tensor:
    batch, n, _ = a.shape
    size = 16 if n <= 16 else 32 if n <= 32 else 64
    values = a.new_empty(batch, n)
    kernel = jit.load(
        SOURCE, "syev_block", ORDER=size, FULL=n == size, WITH_VECTORS=vectors is not None
    )
    # Tolerances are made for n = 32, and the gates narrow below that.
    slack = max(1.0, min(n, 32) / 2) if precision == "fast" else 1.0
    kernel.launch(batch, 4 * size, a, values, vectors, n, slack, shared=_shared_bytes(size))
    return values


@functools.cache  # Asking the driver about the stream would add a tenth to a small solve.
def _has_room(device: torch.device) -> bool:
    return jit.current_gpu(device).arch.shared_per_block > _shared_bytes(LARGEST_ORDER)


def _shared_bytes(size: int) -> int:
    """Four padded tiles of floats."""
    return 4 * size * (size + 4) * 4

"""Matrices of order up to 64 in fp64 or a complex type: one launch, a CTA for each."""

from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit

LARGEST_ORDER = 64

_SOURCE, _STATIC_SHARED_BYTES = Path(__file__).with_name("heev_block.cu"), 7168


def supports(a: Tensor) -> bool:
    if a.shape[-1] > LARGEST_ORDER or not jit.can_launch(a.device):
        return False
    room = jit.current_gpu(a.device).arch.shared_per_block
    return _shared_bytes(a) + _STATIC_SHARED_BYTES <= room


def solve(a: Tensor) -> tuple[Tensor, Tensor]:
    """(L, Q) for contiguous [batch, n, n], from its lower triangle."""
    vectors = a.new_empty(a.shape)
    return _launch(a, vectors), vectors.mT


def eigenvalues(a: Tensor) -> Tensor:
    return _launch(a, None)


def _launch(a: Tensor, vectors: Tensor | None) -> Tensor:
    batch, n, _ = a.shape
    values, size = a.new_empty(batch, n, dtype=a.dtype.to_real()), n + -n % 32
    kernel = jit.load(
        _SOURCE,
        "heev_block",
        FP64=values.dtype == torch.float64,
        COMPLEX=a.is_complex(),
        ORDER=size,
        WITH_VECTORS=vectors is not None,
    )
    kernel.launch(batch, size + 32, a, values, vectors, n, shared=_shared_bytes(a))
    return values


def _shared_bytes(a: Tensor) -> int:
    n = a.shape[-1]
    return n * (n | 1) * a.element_size()

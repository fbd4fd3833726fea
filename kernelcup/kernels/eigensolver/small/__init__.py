"""Matrices of order up to 64: one launch, a CTA for each matrix, in fp32."""

from pathlib import Path

from torch import Tensor

from kernelcup.kernels import jit

SOURCE = Path(__file__).with_name("syev_block.cu")
LARGEST_ORDER = 64


def supports(a: Tensor) -> bool:
    return (
        a.shape[-1] <= LARGEST_ORDER
        and jit.can_launch(a.device)
        and jit.current_gpu(a.device).arch.shared_per_block > _shared_bytes(LARGEST_ORDER)
    )


def solve(a: Tensor, precision: str = "high") -> tuple[Tensor, Tensor]:
    """(L, Q) for contiguous fp32 [batch, n, n], from its lower triangle.

    A matrix that holds NaN or Inf gets NaN throughout.
    """
    batch, n, _ = a.shape
    size = 16 if n <= 16 else 32 if n <= 32 else 64
    values, vectors = a.new_empty(batch, n), a.new_empty(batch, n, n)
    kernel = jit.load(SOURCE, "syev_block", N=size, FULL=n == size)
    # Tolerances are made for n = 32, and the gates narrow below that.
    slack = max(1.0, min(n, 32) / 2) if precision == "fast" else 1.0
    kernel.launch(batch, 4 * size, a, values, vectors, n, slack, shared=_shared_bytes(size))
    return values, vectors.mT


def _shared_bytes(size: int) -> int:
    """Four padded tiles of floats."""
    return 4 * size * (size + 4) * 4

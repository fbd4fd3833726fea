"""Scaling and Householder tridiagonalisation (LAPACK's sytrd): scale·A = H₀H₁… T …H₁H₀.

f16.py and f32.py launch the kernels that store the matrix in those types. Each kernel takes a
matrix down to a size that fewer SMs can hold, and leaves the rest to the next.
"""

from typing import NamedTuple

from torch import Tensor

PADDING = 32


class Reduction(NamedTuple):
    """With P the order rounded up to PADDING: reflectors [B, P, P], scales [B], the others [B, P].

    Hₖ = I − taus[k]·v·vᵀ, where v is row k of `reflectors`, zero up to column k. In fp16, the
    zeros before the last multiple of 128 are not written, since nothing reads them.
    """

    reflectors: Tensor
    taus: Tensor
    diagonal: Tensor
    offdiagonal: Tensor
    scales: Tensor

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """What every sytrd kernel writes its columns to, in the order of its arguments."""
        return self[:4]


def padded_order(n: int) -> int:
    return n + -n % PADDING

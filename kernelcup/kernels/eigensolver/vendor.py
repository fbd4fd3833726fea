"""What our kernels don't serve: cuSOLVER's batched solver on an NVIDIA GPU, and elsewhere torch."""

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver import cusolver


def solve(a: Tensor, precision: str = "high") -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of `a`, [batch, n, n]."""
    lower, spoilt = _finite(a)
    if not _has_cusolver(a):
        values, vectors = torch.ops.aten.linalg_eigh(lower)  # Never compat's patch.
    else:
        values, vectors = cusolver.xsyev_batched(lower)
        del lower
        if a.dtype == torch.float32 and precision == "high":
            vectors = _orthogonalised(vectors)
    return values.masked_fill_(spoilt, torch.nan), vectors


def eigenvalues(a: Tensor, precision: str = "high") -> Tensor:
    lower, spoilt = _finite(a)
    values = (
        cusolver.eigenvalues(lower) if _has_cusolver(a) else torch.ops.aten.linalg_eigvalsh(lower)
    )
    return values.masked_fill_(spoilt, torch.nan)


def _has_cusolver(a: Tensor) -> bool:
    return a.is_cuda and torch.version.hip is None


def _finite(a: Tensor) -> tuple[Tensor, Tensor]:
    """The lower triangles, with zeros for those that hold NaN or Inf, and [batch, 1] flags of them.

    For such a matrix, LAPACK fails the whole batch, and cuSOLVER may return finite values.
    """
    lower = a.tril()
    spoilt = ~lower.isfinite().all((1, 2))[:, None]
    return lower.masked_fill_(spoilt[..., None], 0), spoilt


def _orthogonalised(q: Tensor) -> Tensor:
    """One Newton–Schulz step. cuSOLVER's vectors are up to 20u from orthogonal on hard matrices."""
    wide = q.double()
    defect = wide.mT @ wide
    del wide
    defect.diagonal(dim1=-2, dim2=-1).sub_(1)
    return (defect.float() @ q.mT).mul_(-0.5).add_(q.mT).mT

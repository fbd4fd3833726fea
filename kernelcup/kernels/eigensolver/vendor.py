"""What our kernels don't serve: cuSOLVER's batched solver on an NVIDIA GPU, and elsewhere torch.

For a matrix that holds NaN or Inf, LAPACK fails the whole batch, and cuSOLVER may return finite
values. So they get zeros in place of those, and the matrix gets NaN for its eigenvalues.
"""

from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import cusolver, refine

_COPY, _TILE = Path(__file__).with_name("finite_copy.cu"), 16


def solve(a: Tensor, precision: str = "high") -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous `a`, [batch, n, n]."""
    lower, spoilt = finite_lower(a)
    if not _has_cusolver(a):
        values, vectors = torch.ops.aten.linalg_eigh(lower)  # Never compat's patch.
    else:
        values, vectors = cusolver.xsyev_in_place(lower), lower
        if a.dtype == torch.float32 and precision == "high":
            vectors = _orthogonalised(vectors)
        elif values.dtype == torch.float64 and len(a) > 1:
            # cuSOLVER's method for batches is up to ten times rougher than the one that torch gets.
            values, vectors = refine.polish(a, values, vectors)
    return values.masked_fill_(spoilt, torch.nan), vectors


def eigenvalues(a: Tensor, precision: str = "high") -> Tensor:
    lower, spoilt = finite_lower(a)
    if _has_cusolver(a):
        values = cusolver.xsyev_in_place(lower, with_vectors=False)
    else:
        values = torch.ops.aten.linalg_eigvalsh(lower)
    return values.masked_fill_(spoilt, torch.nan)


def finite_lower(a: Tensor) -> tuple[Tensor, Tensor]:
    """Finite copies of the lower triangles, and [batch, 1] flags of those that were not finite.

    On a GPU this is one pass, and the copies are column-major.
    """
    if not jit.can_launch(a.device):
        lower = a.tril()
        spoilt = ~lower.isfinite().all((1, 2))[:, None]
        return lower.masked_fill_(spoilt[..., None], 0), spoilt
    batch, n, _ = a.shape
    work, spoilt = a.new_empty(a.shape), a.new_zeros(batch, 1, dtype=torch.bool)
    is_double = a.dtype.to_real() == torch.float64
    kernel = jit.load(_COPY, "finite_copy", FP64=is_double, COMPLEX=a.is_complex())
    kernel.launch(batch * (-(-n // _TILE)) ** 2, _TILE**2, a, work, spoilt, n)
    return work.mT, spoilt


def _has_cusolver(a: Tensor) -> bool:
    return a.is_cuda and torch.version.hip is None


def _orthogonalised(q: Tensor) -> Tensor:
    """One Newton–Schulz step. cuSOLVER's vectors are up to 20u from orthogonal on hard matrices."""
    wide = q.double()
    defect = wide.mT @ wide
    del wide
    defect.diagonal(dim1=-2, dim2=-1).sub_(1)
    return (defect.float() @ q.mT).mul_(-0.5).add_(q.mT).mT

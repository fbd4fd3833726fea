"""fp64 eigenpairs, by refining fp32 ones with Ogita and Aishima's iteration.

A step is four or six fp64 products, and squares the error of vectors whose eigenvalues are well
apart. Those of a cluster are solved again in fp32, from their own block of XᵀAX. That block is
shifted to lie around zero, so each such solve gains fp32's precision on the cluster's width. Every
step measures the residual and the orthogonality, and the host waits for that.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.small import tiny

MAX_STEPS = 10
EPSILON = 2.0**-52
# A matrix is done when the couplings that a last step leaves are under this share of ‖A‖, and that
# step leaves ‖XᵀX − I‖/√n under it too. Both are Frobenius norms.
TOLERANCE = 3 * EPSILON

# Adding this rounds a number to a multiple of 2⁻¹⁹. Products of those sum exactly up to 2¹⁵.
_ROUNDER = 1.5 * 2.0**33

_FOLDER, _WARPS, _TILE = Path(__file__).parent, 8, 32

Solver = Callable[[Tensor], tuple[Tensor, Tensor]]


def solve(a: Tensor, in_fp32: Solver, fallback: Solver) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of fp64 `a`. `fallback` gets those that don't converge."""
    scaled, scales = _scaled(a)
    norms = torch.linalg.matrix_norm(scaled)
    values, vectors = in_fp32(scaled.float())
    values = values.to(a.dtype, memory_format=torch.contiguous_format)
    rows = vectors.mT.to(a.dtype, memory_format=torch.contiguous_format)
    del vectors
    # The first step starts from errors far above those of a plain product.
    residuals = (rows @ scaled).addcmul_(rows, values[..., None], value=-1)
    values, rows, _ = _step(residuals, norms, values, rows, in_fp32)
    parts = _split(scaled)
    del residuals, scaled
    for _ in range(MAX_STEPS - 1):
        values, rows, done = _step(_residuals(*parts, values, rows), norms, values, rows, in_fp32)
        if done.all():
            break
    del parts
    values, order = values.sort()
    values, vectors = values / scales[:, None], rows.take_along_dim(order[..., None], 1).mT
    if failed := np.flatnonzero(~done).tolist():
        values[failed], vectors[failed] = fallback(a[failed])
    return values, vectors


def polish(a: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """One step on an answer in double precision, real or complex. Nothing waits for the host.

    It makes only those rotations that need no next step.
    """
    scaled, scales = _scaled(a)
    values, rows = values * scales[:, None], vectors.mH
    couplings = _residuals(*_split(scaled), values, rows) @ vectors
    del scaled
    values += couplings.diagonal(0, 1, 2).real
    angles = (couplings + couplings.mH).div_(2 * (values[:, :, None] - values[:, None]))
    del couplings
    correction = angles.where(angles.abs() < (EPSILON / a.shape[-1]) ** 0.5, 0)
    correction.baddbmm_(rows, vectors, alpha=-0.5)
    correction.diagonal(0, 1, 2).copy_((1 - rows.abs().square().sum(-1)) / 2)
    vectors = torch.baddbmm(vectors.mT, correction.conj(), vectors.mT).mT
    return values.cummax(1).values / scales[:, None], vectors


def _scaled(a: Tensor) -> tuple[Tensor, Tensor]:
    """The symmetric matrices times powers of two; zeros and NaN for one that is not finite."""
    is_lower = a.new_ones(a.shape[1:], dtype=torch.bool).tril_()
    whole = a.where(is_lower, a.mH).contiguous()
    largest = torch.linalg.vector_norm(whole, torch.inf, (1, 2))
    scales = (-largest.frexp().exponent.clamp(-1000, 1000)).double().exp2() + 0 * largest
    return whole.mul_(scales[:, None, None]).nan_to_num_(0), scales


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    rounder = _ROUNDER * (1 + 1j if x.is_complex() else 1)
    high = (x + rounder).sub_(rounder)
    return high, x - high


def _residuals(a_high: Tensor, a_low: Tensor, values: Tensor, rows: Tensor) -> Tensor:
    """XᵀA − LXᵀ, with the product of the leading bits exact (Ozaki's splitting).

    A plain product errs by √n epsilons, and by up to n where equal terms all round one way.
    """
    high, low = _split(rows)
    residuals = (high @ a_high).addcmul_(rows, values[..., None], value=-1)
    return residuals.baddbmm_(low, a_high).baddbmm_(rows, a_low)


def _step(
    residuals: Tensor, norms: Tensor, shifts: Tensor, rows: Tensor, in_fp32: Solver
) -> tuple[Tensor, Tensor, NDArray[np.bool_]]:
    """Better eigenvalues than `shifts`, better vectors in rows, and which matrices are done."""
    batch, n, _ = rows.shape
    # The residuals are small, so this product rounds far less than XᵀAX would.
    couplings = residuals @ rows.mT
    del residuals
    gram = rows @ rows.mT
    # Only on the diagonal are the sums large. A tree of additions rounds them less than a chain.
    torch.sum(rows.square(), -1, out=gram.diagonal(0, 1, 2))
    values = shifts.addcdiv(couplings.diagonal(0, 1, 2), gram.diagonal(0, 1, 2))
    first, errors = rows.new_empty(batch, n, dtype=torch.int32), rows.new_empty(batch, n, 2)
    measured = (couplings, gram, values, norms)
    _kernel("couplings").launch(
        -(-batch * n // _WARPS),
        32 * _WARPS,
        *measured,
        shifts,
        first,
        errors,
        np.int64(batch * n),
        n,
    )
    left, defect = errors.sum(1).unbind(1)
    settled = left <= (TOLERANCE * norms) ** 2
    # A cluster starts at a vector if none from there on is linked to an earlier one.
    earliest = first.flip(1).cummin(1).values.flip(1)
    starts = (earliest == torch.arange(n, device=rows.device)) | settled[:, None]
    done = settled & (defect <= TOLERANCE * n**0.5)
    on_host = torch.cat([starts.flatten(), done]).cpu().numpy()

    correction = torch.empty_like(gram)
    _kernel("correction").launch(
        batch * (-(-n // _TILE)) ** 2,
        32 * _WARPS,
        *(*measured, starts.cumsum(1), settled, correction, n),
    )
    del gram, measured
    rows = torch.baddbmm(rows, correction, rows)
    del correction
    for members, sizes in _clusters(on_host[: batch * n]):
        _solve_clusters(couplings, values, rows, members, sizes, in_fp32)
    return values, rows, on_host[batch * n :]


def _clusters(starts: NDArray[np.bool_]) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The first rows and the sizes of the clusters, in groups of sizes within a factor of two."""
    firsts = np.flatnonzero(starts)
    sizes = np.diff(firsts, append=len(starts))
    firsts, sizes = firsts[sizes > 1], sizes[sizes > 1]
    groups = np.ceil(np.log2(sizes.clip(tiny.LARGEST_ORDER)))
    return [(firsts[groups == group], sizes[groups == group]) for group in np.unique(groups)]


def _solve_clusters(
    couplings: Tensor,
    values: Tensor,
    rows: Tensor,
    firsts: NDArray[np.int64],
    sizes: NDArray[np.int64],
    in_fp32: Solver,
) -> None:
    """Rotates each cluster's `rows` by the eigenvectors of its block, padded to a common size."""
    n, size = rows.shape[-1], int(sizes.max())
    if size <= tiny.LARGEST_ORDER:
        size = 1 << (size - 1).bit_length()  # Each order is a kernel to compile.
    is_real = np.arange(size) < sizes[:, None]
    padded = firsts[:, None] + np.arange(size) * is_real  # The padding repeats the first row.
    members, inside, places = (
        torch.from_numpy(x).to(rows.device, non_blocking=True)
        for x in (padded, is_real, np.flatnonzero(is_real))
    )
    own = values.view(-1)[members]
    blocks = couplings.view(-1, n)[members[:, :, None], members[:, None] % n]
    blocks.diagonal(0, 1, 2).copy_(own - own.mean(1, keepdim=True))
    blocks.tril_().mul_(inside[:, :, None])
    blocks /= torch.linalg.matrix_norm(blocks, keepdim=True)
    blocks.diagonal(0, 1, 2).add_(~inside, alpha=2)  # above every eigenvalue, so it sorts last
    _, rotations = tiny.solve(blocks) if size <= tiny.LARGEST_ORDER else in_fp32(blocks.float())
    del blocks
    rotated = (rotations.mT.double() * inside[:, None]) @ rows.view(-1, n)[members]
    rows.view(-1, n)[members.view(-1)[places]] = rotated.view(-1, n)[places]


def _kernel(name: str) -> jit.Kernel:
    return jit.load(_FOLDER / f"{name}.cu", name)

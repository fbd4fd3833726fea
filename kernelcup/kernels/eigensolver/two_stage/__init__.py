"""The two-stage solver for a few large matrices, as LAPACK's syevd_2stage: A = Q₁Q₂·T·Q₂ᵀQ₁ᵀ.

sy2sb reduces A to a band on all the SMs, and sb2st chases that to T on a few. The others form Q₁Q₂
meanwhile, which leaves one product with T's eigenvectors. All of it has fp32's accuracy.
"""

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import launches, ormtr, sb2st, stedc
from kernelcup.kernels.eigensolver.ormtr import product
from kernelcup.kernels.eigensolver.precision import PhasePrecision
from kernelcup.kernels.eigensolver.two_stage import sy2sb

# Measured on an H100. One stage gives each matrix its own cluster, so each further matrix raises
# the order from which two stages win. From 2048, they win even if the batch goes in parts.
_LEAST_ORDER, _ORDER_A_MATRIX, _LEAST_ORDER_IN_PARTS = 768, 16, 2048
_MOST_ROWS_AGAINST_FP16 = 4096  # in a batch of several
_LEAST_CROWDED_ORDER = 1537  # Below that, single stages do better side by side.


def beats_fp32(a: Tensor, crowded: bool = False) -> bool:
    """Whether this [batch, n, n] is solved sooner than in one stage, on the current stream."""
    batch, n, _ = a.shape
    if crowded and n < _LEAST_CROWDED_ORDER:
        return False
    if n < min(_LEAST_ORDER + _ORDER_A_MATRIX * (batch - 1), _LEAST_ORDER_IN_PARTS):
        return False
    least_part = 1 if n >= _LEAST_ORDER_IN_PARTS else batch
    has_fast_fp64 = jit.current_gpu().arch.fast_fp64  # for the panels
    return has_fast_fp64 and sy2sb.largest_batch(n) >= least_part and sb2st.supports(n)


def beats_fp16(a: Tensor) -> bool:
    batch, n, _ = a.shape
    return (batch == 1 or batch * n <= _MOST_ROWS_AGAINST_FP16) and beats_fp32(a)


def eigenvalues(a: Tensor, precision: PhasePrecision) -> tuple[Tensor, Tensor]:
    """The scales, and the eigenvalues of the scaled matrices."""
    scales, values = zip(*(_eigenvalues(part, precision) for part in _parts(a)), strict=True)
    return _joined(scales), _joined(values)


def solve(
    a: Tensor, precision: PhasePrecision, in_order: bool, crowded: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """As `eigenvalues`, and Q. With `in_order` or `crowded`, all stays on the current stream."""
    answers = (_solve(part, precision, in_order or crowded, crowded) for part in _parts(a))
    scales, values, rows = map(_joined, zip(*answers, strict=True))
    return scales, values, rows.mT


def _parts(a: Tensor) -> tuple[Tensor, ...]:
    return a.tensor_split(-(-len(a) // sy2sb.largest_batch(a.shape[-1])))


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _eigenvalues(a: Tensor, precision: PhasePrecision) -> tuple[Tensor, Tensor]:
    n, first = a.shape[-1], sy2sb.reduce(a)
    second = sb2st.Reduction(first.band, vectors=False)
    second.run()
    values = stedc.eigenvalues(second.diagonal[:, :n], second.offdiagonal[:, :n], precision)
    return first.scales, values


def _solve(
    a: Tensor, precision: PhasePrecision, in_order: bool, crowded: bool
) -> tuple[Tensor, Tensor, Tensor]:
    n, first = a.shape[-1], sy2sb.reduce(a, crowded)
    second = sb2st.Reduction(first.band)
    # From the side stream's pool, another thread could get it while the product still reads it.
    q = torch.empty_like(first.reflectors)
    side = launches.SideStream(None if in_order else jit.side_stream(a.device))
    side.fork()
    try:
        second.run()
        with side.current():
            ormtr.orgtr(first.reflectors, first.taus, q, second.idle_sms)
            second.apply(q)
            product.split(q)
        values, vectors = stedc.solve(second.diagonal[:, :n], second.offdiagonal[:, :n], precision)
    finally:  # The side stream must be done with memory before it is freed.
        side.join()
    product.multiply(ormtr.padded_rows(vectors, q.shape[-1]), q, out=(rows := first.reflectors))
    if precision.normalizes:
        ormtr.normalize_rows(rows)
    return first.scales, values, rows[:, :n, :n]

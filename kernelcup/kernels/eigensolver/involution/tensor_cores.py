"""The involution path on tensor cores: factorise, multiply the reflectors out, and verify."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels import triton_launch
from kernelcup.kernels.eigensolver.involution.expand import expand
from kernelcup.kernels.eigensolver.involution.factor import factor
from kernelcup.kernels.eigensolver.involution.verify import gate_share


@triton.jit
def _sort(
    signs: tl.tensor,
    values: tl.tensor,
    places: tl.tensor,
    negatives: tl.tensor,
    n: int,
    size: int,
    WIDTH: tl.constexpr,
) -> None:
    """A stable sort of each matrix's signs: the padding, all +1, stays at the end."""
    matrix = tl.program_id(0).to(tl.int64)
    k = tl.arange(0, WIDTH)
    negative = tl.load(signs + matrix * size + k, k < size, 1) < 0
    so_far, count = tl.cumsum(negative.to(tl.int32), 0), tl.sum(negative.to(tl.int32))
    place = tl.where(negative, so_far - 1, count + k - so_far)
    tl.store(places + matrix * size + k, place, k < size)
    tl.store(values + matrix * n + k, tl.where(k < count, -1.0, 1.0), k < n)
    tl.store(negatives + matrix, count)


def attempt(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L and Q as if every matrix were an involution, and the share of the gates that each uses."""
    packed, column_norms, reflectors, signs = factor(a)
    n, (batch, size) = a.shape[-1], signs.shape
    values, places = a.new_empty(batch, n), torch.empty_like(signs, dtype=torch.int32)
    negatives = places.new_empty(batch)
    triton_launch.run(
        _sort, (batch,), signs, values, places, negatives, n, size, triton.next_power_of_2(size)
    )
    vectors, rounded = expand(reflectors, places, n)
    return values, vectors.mT, gate_share(packed, column_norms[:, :n], rounded, negatives)

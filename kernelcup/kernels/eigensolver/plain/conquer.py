"""Divide and conquer for symmetric tridiagonal matrices, in plain batched torch.

This is the twin of `eigensolver.conquer`: the same tree, tolerances and roundings.

Tearing T at an off-diagonal entry e leaves two halves and a rank-one term, so in the halves'
eigenbases T = diag(d) + ρzzᵀ with ρ = |e|. Its eigenvalues are the roots of the secular function
f(λ) = 1 + Σ ρz²/(d − λ), and its eigenvectors are z/(d − λ).

Poles with a negligible ρz deflate. Close poles need no rotations: the i-th smallest is moved up by
i steps of a fine grid, and its root is moved back. That makes them distinct and their differences
exact, and the Gu–Eisenstat weights ask for no more than that.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

LEAF = 64  # Blocks up to this size keep their vectors in fp32.
STORED_SCALE = 1024.0  # Keeps the low halves of split vectors clear of fp16's subnormals.
MAX_STEPS = 40
_NORM_MARGIN = 1 + 2.0**-6  # Room for moving the poles, all of which must stay below 1.


@dataclass(frozen=True)
class Accuracy:
    """Tolerances for a matrix of norm below 1. secular.cuh repeats those of the iteration."""

    real: torch.dtype
    grid: float
    negligible: float  # of ρ|z|
    last_step: float  # relative to the distance from the pole; its cube bounds the error left
    noise: float  # of one term of the secular function
    output: torch.dtype


ACCURACY = {
    "fast": Accuracy(torch.float32, 2.0**-24, 2.0**-20, 2.0**-4, 2.0**-22, torch.float16),
    "medium": Accuracy(torch.float32, 2.0**-24, 2.0**-20, 2.0**-4, 2.0**-22, torch.float32),
    "high": Accuracy(torch.float64, 2.0**-42, 2.0**-28, 2.0**-10, 2.0**-36, torch.float32),
}


def is_split(size: int, n: int, precision: str) -> bool:
    """Whether the merge into blocks of this size takes its factors as two fp16 halves each.

    An fp16 rounding adds a residual that grows as √n, and the allowance grows as n. So small
    matrices can afford only the last rounding, and the others those of their top merges.
    """
    return precision != "fast" or n <= 384 or size < min(n / 2, 512)


def solve_tridiagonal(
    diagonal: Tensor, offdiagonal: Tensor, precision: str
) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues [B, n] and eigenvectors in columns [B, n, n].

    `offdiagonal[:, k]` couples k and k + 1. A matrix that is not finite gets NaN eigenvalues.
    """
    accuracy = ACCURACY[precision]
    batch, n = diagonal.shape
    padded = max(2, 1 << (n - 1).bit_length())
    values, coupling, unit = _tear(diagonal, offdiagonal, padded, accuracy.real)
    first, last = torch.ones_like(values), torch.ones_like(values)
    vectors = diagonal.new_ones(batch * padded, 1, 1)  # [block, eigenvector, component]
    for size in (2 << level for level in range(padded.bit_length() - 1)):
        values, first, last = (x.reshape(-1, size) for x in (values, first, last))
        tear = coupling.reshape(-1, size)[:, size // 2 - 1, None]
        values, first, last, mixing = _merge(values, first, last, tear, accuracy)
        mixing = mixing.float().unflatten(2, (2, -1)).transpose(1, 2)
        vectors = vectors.unflatten(0, (-1, 2))
        if size > LEAF:
            split = is_split(size, n, precision)
            mixing, vectors = _stored(mixing, split), _stored(vectors, split)
        # In fp64, so that torch's tf32 settings have no say.
        vectors = (mixing.double() @ vectors.double()).float().transpose(1, 2).flatten(2)
    values, order = values.reshape(batch, padded)[:, :n].sort(dim=1, stable=True)
    vectors = vectors[:, :n, :n].take_along_dim(order[:, :, None], 1)
    return (values * unit).float(), vectors.to(accuracy.output).mT


def _tear(
    diagonal: Tensor, offdiagonal: Tensor, padded: int, real: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The 1×1 blocks and their couplings, in units of a power of two above the matrix's norm."""
    pad, n = torch.nn.functional.pad, diagonal.shape[1]
    values = pad(diagonal, (0, padded - n)).to(real)
    coupling = pad(offdiagonal[:, : n - 1], (0, padded - n + 1)).to(real)
    radius = coupling.abs() + coupling.abs().roll(1, 1)
    bound = (values.abs() + radius).amax(1, keepdim=True).float() * _NORM_MARGIN
    finite = bound < 2.0**126
    unit = torch.ldexp(torch.ones_like(bound), bound.clamp_min(2.0**-126).frexp().exponent)
    unit = unit.where(finite, torch.nan)
    return ((values - radius) / unit).where(finite, 0), (coupling / unit).where(finite, 0), unit


def _stored(x: Tensor, split: bool) -> Tensor:
    x = x * STORED_SCALE
    high = x.half().float()
    return (high + (x - high).half().float() if split else high) / STORED_SCALE


def _merge(
    values: Tensor, first: Tensor, last: Tensor, tear: Tensor, accuracy: Accuracy
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The eigenvalues of each joined block, its vectors' first and last components, and the
    matrix [new vector, old vector] that mixes them. Roots come first, then what deflated."""
    size = values.shape[1]
    slot = torch.arange(size, device=values.device)
    left = slot < size // 2
    rho = tear.abs()
    z = torch.where(left, last, first * tear.sign())
    key = (values / accuracy.grid).round() * accuracy.grid
    key, source = key.where(rho * z.abs() > accuracy.negligible, 2).sort(dim=1, stable=True)
    values, z, first, last = (x.gather(1, source) for x in (values, z, first * left, last * ~left))
    active = key < 2
    both = active[:, :, None] & active[:, None, :]
    lift = slot.to(key.dtype) * accuracy.grid
    pole = torch.where(active, key + lift, 4 + slot)

    origin, shift = _roots(pole, rho * z * z * active, rho, active, accuracy)
    distance = (pole[:, None, :] - origin[:, :, None]) - shift[:, :, None]  # [root, pole]
    # The weights for which the computed roots are exact (Gu and Eisenstat, 1995).
    spacing = (pole[:, None, :] - pole[:, :, None]).abs().clamp_min(accuracy.grid)
    weight = (distance.abs() / spacing).where(both, 1).prod(1) * accuracy.grid
    mixing = (weight.sqrt() * z.sign())[:, None, :] * (shift[:, :, None] / distance)
    mixing = mixing.where(both, slot[:, None] == slot)
    mixing = mixing / mixing.square().sum(2, keepdim=True).sqrt()

    first, last = ((mixing * x[:, None, :]).sum(2) for x in (first, last))
    values = torch.where(active, origin - lift + shift, values)
    return values, first, last, mixing.take_along_dim(source.argsort(1)[:, None, :], 2)


def _roots(
    pole: Tensor, weight: Tensor, rho: Tensor, active: Tensor, accuracy: Accuracy
) -> tuple[Tensor, Tensor]:
    """Each root as its nearer pole and the shift from there, by Gragg's iteration.

    A step fits a constant and the two enclosing poles to f, f′ and f″. Convergence is monotonic and
    cubic from anywhere between them. Beyond the last root stands a pole of no weight.
    """
    inner = torch.nn.functional.pad(active[:, 1:], (0, 1))
    gap = torch.where(inner, pole.roll(-1, 1) - pole, 4.125 * rho).where(active, 1)
    origin, own, shift, done = pole, weight, gap / 2, ~active
    for step in range(MAX_STEPS):
        ratio = 1 / ((pole[:, None, :] - origin[:, :, None]) / shift[:, :, None] - 1)
        term = weight[:, None, :] * ratio
        f, slope, bend = shift + term.sum(2), (term * ratio).sum(2), (term * ratio**2).sum(2)
        if step == 0:
            turn = inner & (f < 0)
            origin, own = pole.roll(-1, 1).where(turn, pole), weight.roll(-1, 1).where(turn, weight)
            shift, f, bend = (x.where(~turn, -x) for x in (shift, f, bend))
        # f, slope and bend are now τf, τ²f′ and τ³f″/2 at the shift τ. Solve for τ's next factor.
        reach = shift.abs()
        r = reach / (gap - reach)
        near = ((r * slope - bend) / (1 + r)).maximum(own) / slope
        far = ((slope + bend) / (1 + r)).clamp_min(0) / slope
        level = f / slope + near
        a, b, c = far - r * level, level * (1 + r) + near * r - far, near * (1 + r)
        root = (b * b + 4 * a * c).clamp_min(0).sqrt()
        factor = torch.where(b >= 0, 2 * c / (b + root), (root - b) / (2 * a))
        factor = factor.nan_to_num(1).clamp_min(accuracy.grid).minimum(gap / 2 / reach)
        settled = f.abs() <= accuracy.noise * (reach + (2 * rho * slope).sqrt())
        shift = shift.where(done, shift * factor)
        done = done | settled | ((factor - 1).abs() <= accuracy.last_step)
        if done.all():
            break
    return origin, shift

"""stedc in plain batched torch: the kernels' tree, tolerances and roundings.

It sums every vector's norm, where the kernels' rough last merge estimates it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver.stedc import LEAF, is_split

STORED_SCALE = 1024.0  # Keeps the low halves of split vectors clear of fp16's subnormals.
MAX_STEPS = 40
_NORM_MARGIN = 1 + 2.0**-6  # Room for moving the poles, all of which must stay below 1.


@dataclass(frozen=True)
class Tolerances:
    """Tolerances for a matrix of norm below 1. laed4.cuh has the same."""

    grid: float
    last_step: float  # relative to the distance from the pole; its cube bounds the error left
    noise: float  # of one term of the secular function


TOLERANCES = {
    torch.float32: Tolerances(2.0**-24, 2.0**-4, 2.0**-22),
    torch.float64: Tolerances(2.0**-42, 2.0**-10, 2.0**-36),
}


def solve(diagonal: Tensor, offdiagonal: Tensor, precision) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues [B, n] and eigenvectors in columns [B, n, n].

    `offdiagonal[:, k]` couples k and k + 1. A matrix that is not finite gets NaN eigenvalues.
    """
    batch, n = diagonal.shape
    padded = max(2, 1 << (n - 1).bit_length())
    values, coupling, unit = _tear(diagonal, offdiagonal, padded, precision.secular)
    first, last = torch.ones_like(values), torch.ones_like(values)
    vectors = diagonal.new_ones(batch * padded, 1, 1)  # [block, eigenvector, component]
    for size in (2 << level for level in range(padded.bit_length() - 1)):
        values, first, last = (x.reshape(-1, size) for x in (values, first, last))
        tear = coupling.reshape(-1, size)[:, size // 2 - 1, None]
        values, first, last, cauchy = _merge(values, first, last, tear, precision)
        cauchy = cauchy.float().unflatten(2, (2, -1)).transpose(1, 2)
        vectors = vectors.unflatten(0, (-1, 2))
        if size > LEAF:
            split = is_split(size, n, precision)
            cauchy, vectors = _stored(cauchy, split), _stored(vectors, split)
        # In fp64, so that torch's tf32 settings have no say.
        vectors = (cauchy.double() @ vectors.double()).float().transpose(1, 2).flatten(2)
    values, order = values.reshape(batch, padded)[:, :n].sort(dim=1, stable=True)
    vectors = vectors[:, :n, :n].take_along_dim(order[:, :, None], 1)
    return (values * unit).float(), vectors.to(precision.storage).mT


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
    values: Tensor, first: Tensor, last: Tensor, tear: Tensor, precision
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The eigenvalues of each merged block, its vectors' first and last components, and the
    matrix [new vector, old vector] that mixes them. Roots come first, then what deflated."""
    size, tolerances = values.shape[1], TOLERANCES[precision.secular]
    slot = torch.arange(size, device=values.device)
    left = slot < size // 2
    rho = tear.abs()
    z = torch.where(left, last, first * tear.sign())
    key = (values / tolerances.grid).round() * tolerances.grid
    key, source = key.where(rho * z.abs() > precision.deflation, 2).sort(dim=1, stable=True)
    values, z, first, last = (x.gather(1, source) for x in (values, z, first * left, last * ~left))
    active = key < 2
    both = active[:, :, None] & active[:, None, :]
    lift = slot.to(key.dtype) * tolerances.grid
    pole = torch.where(active, key + lift, 4 + slot)

    origin, shift = _roots(pole, rho * z * z * active, rho, active, tolerances)
    distance = (pole[:, None, :] - origin[:, :, None]) - shift[:, :, None]  # [root, pole]
    # The weights for which the computed roots are exact (Gu and Eisenstat, 1995).
    spacing = (pole[:, None, :] - pole[:, :, None]).abs().clamp_min(tolerances.grid)
    weight = (distance.abs() / spacing).where(both, 1).prod(1) * tolerances.grid
    weight = rho * z * z if precision.rough else weight
    cauchy = (weight.sqrt() * z.sign())[:, None, :] * (shift[:, :, None] / distance)
    cauchy = cauchy.where(both, slot[:, None] == slot)
    cauchy = cauchy / cauchy.square().sum(2, keepdim=True).sqrt()

    first, last = ((cauchy * x[:, None, :]).sum(2) for x in (first, last))
    values = torch.where(active, origin - lift + shift, values)
    return values, first, last, cauchy.take_along_dim(source.argsort(1)[:, None, :], 2)


def _roots(
    pole: Tensor, weight: Tensor, rho: Tensor, active: Tensor, tolerances: Tolerances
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
        f, slope, curvature = shift + term.sum(2), (term * ratio).sum(2), (term * ratio**2).sum(2)
        if step == 0:
            turn = inner & (f < 0)
            origin, own = pole.roll(-1, 1).where(turn, pole), weight.roll(-1, 1).where(turn, weight)
            shift, f, curvature = (x.where(~turn, -x) for x in (shift, f, curvature))
        # The three are now τf, τ²f′ and τ³f″/2 at the shift τ. Solve for τ's next factor.
        reach = shift.abs()
        r = reach / (gap - reach)
        near = ((r * slope - curvature) / (1 + r)).maximum(own) / slope
        far = ((slope + curvature) / (1 + r)).clamp_min(0) / slope
        level = f / slope + near
        a, b, c = far - r * level, level * (1 + r) + near * r - far, near * (1 + r)
        root = (b * b + 4 * a * c).clamp_min(0).sqrt()
        factor = torch.where(b >= 0, 2 * c / (b + root), (root - b) / (2 * a))
        factor = factor.nan_to_num(1).clamp_min(tolerances.grid).minimum(gap / 2 / reach)
        settled = f.abs() <= tolerances.noise * (reach + (2 * rho * slope).sqrt())
        shift = shift.where(done, shift * factor)
        done = done | settled | ((factor - 1).abs() <= tolerances.last_step)
        if done.all():
            break
    return origin, shift

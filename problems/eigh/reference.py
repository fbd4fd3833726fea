"""Batched symmetric eigendecomposition: the input families and the four gates.

Both halves run once for every timed call, so they are made of batched matrix products only.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from task import input_t, output_t

FP32 = torch.finfo(torch.float32)
# fp64 temporaries are made for this many elements at a time, which keeps them near 1 GB in all.
CHUNK_ELEMENTS = 1 << 25


def _chunks(batch: int, n: int) -> Iterator[slice]:
    step = max(1, CHUNK_ELEMENTS // (n * n))
    return (slice(start, start + step) for start in range(0, batch, step))


# Inputs


@dataclass(frozen=True)
class Draw:
    """What a family needs in order to make `batch` matrices of order `n`."""

    batch: int
    n: int
    cond: int
    tensors: torch.Generator
    choices: random.Random  # for decisions on the host, which then never waits for the device

    @property
    def device(self) -> torch.device:
        return self.tensors.device

    @property
    def decades(self) -> int:
        return max(self.cond, 1)

    def normal(self) -> Tensor:
        return torch.randn(self.batch, self.n, self.n, generator=self.tensors, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.tensors, device=self.device)

    def linear(self, first: float, last: float, count: int) -> Tensor:
        return torch.linspace(first, last, count, dtype=torch.float64, device=self.device)

    def powers(self, first: float, last: float, count: int) -> Tensor:
        return 10 ** self.linear(first, last, count)


Family = Callable[[Draw], Tensor]
Spectrum = Callable[[Draw], Tensor]  # fp64 eigenvalues, [n] or [batch, n]


def _symmetric(a: Tensor) -> Tensor:
    return (a + a.mT).mul_(0.5)


def haar_rotation(gaussian: Tensor) -> Tensor:
    """Orthogonal fp64 matrices that are Haar distributed up to the signs of their columns.

    The reflectors in the QR factorisation of a Gaussian matrix are those of independent Gaussian
    vectors (Stewart, 1980), so they can be drawn directly, and multiplied out in one triangular
    solve. Unlike Cholesky QR, this cannot break down on an ill-conditioned draw.
    """
    v = gaussian.double().tril_()
    lengths = torch.linalg.vector_norm(v, dim=-2).clamp_min(FP32.tiny)
    heads = v.diagonal(dim1=-2, dim2=-1)
    heads.add_(lengths.copysign(heads))
    gram = v.mT @ v
    gram.diagonal(dim1=-2, dim2=-1).mul_(0.5)
    rotation = (v @ torch.linalg.solve_triangular(gram, v.mT, upper=True)).neg_()
    rotation.diagonal(dim1=-2, dim2=-1).add_(1)
    return rotation


def _planted(spectrum: Spectrum) -> Family:
    def make(draw: Draw) -> Tensor:
        values = spectrum(draw).expand(draw.batch, draw.n)
        a = draw.normal()
        for part in _chunks(draw.batch, draw.n):
            q = haar_rotation(a[part])
            a[part] = _symmetric((q * values[part, None, :]) @ q.mT)
        return a

    return make


def _diagonal(spectrum: Spectrum) -> Family:
    return lambda draw: torch.diag_embed(spectrum(draw).float().expand(draw.batch, draw.n))


def _scaled(family: Family, factor: float) -> Family:
    return lambda draw: family(draw).mul_(factor)


def _alternating(draw: Draw) -> Tensor:
    values = draw.powers(-draw.decades, 0, draw.n)
    values[::2] *= -1
    return values


def _low_rank(floor: float) -> Spectrum:
    def spectrum(draw: Draw) -> Tensor:
        rank = max(1, 3 * draw.n // 4)
        small = floor * draw.powers(-2, 0, draw.n - rank)
        return torch.cat([small, draw.powers(-draw.decades, 0, rank)])

    return spectrum


def _repeated(draw: Draw) -> Tensor:
    groups = min(max(draw.n // 8, 1), 16)
    return draw.linear(-1, 1, groups).repeat_interleave(math.ceil(draw.n / groups))[: draw.n]


def _clustered(draw: Draw) -> Tensor:
    third = draw.n // 3
    values = draw.linear(-1e-5, 1e-5, draw.n)
    values[third : 2 * draw.n // 3] /= 10
    values[:third] -= 1
    values[third:] += 1
    return values


def _paired(draw: Draw) -> Tensor:
    values = draw.linear(-1, 1, math.ceil(draw.n / 2)).repeat_interleave(2)[: draw.n]
    values[1::2] += 1e-7
    return values


def _dense(draw: Draw) -> Tensor:
    scales = draw.powers(0, -draw.cond, draw.n)
    return _symmetric(draw.normal()).mul_(torch.outer(scales, scales).float())


def _psd(draw: Draw) -> Tensor:
    a = draw.normal()
    scales = draw.powers(0, -draw.decades, draw.n) / math.sqrt(draw.n)
    for part in _chunks(draw.batch, draw.n):
        x = a[part] * scales
        a[part] = _symmetric(x @ x.mT)
    return a


def _distance_from_diagonal(draw: Draw) -> Tensor:
    index = torch.arange(draw.n, device=draw.device)
    return (index[:, None] - index).abs()


def _band(draw: Draw) -> Tensor:
    outside = _distance_from_diagonal(draw) > min(max(draw.n // 32, 2), 32)
    a = _symmetric(draw.normal()).masked_fill_(outside, 0)
    a.diagonal(dim1=-2, dim2=-1).add_(draw.linear(-1, 1, draw.n))
    return a


MIXED_WEIGHTS = {"dense": 6, "psd": 2} | dict.fromkeys(
    ("spectrum", "rankdef", "nearrank", "repeated", "clustered", "band", "rowscale"), 1
)


def _mixed(draw: Draw) -> Tensor:
    while True:
        names = draw.choices.choices([*MIXED_WEIGHTS], [*MIXED_WEIGHTS.values()], k=draw.batch)
        if draw.batch == 1 or 0 < names.count("dense") < draw.batch:
            break
    a = torch.empty(draw.batch, draw.n, draw.n, device=draw.device)
    for name in dict.fromkeys(names):
        places = [place for place, other in enumerate(names) if other == name]
        a[places] = FAMILIES[name](replace(draw, batch=len(places)))
    return a


def _blockdiag(draw: Draw) -> Tensor:
    """A batch holds up to four layouts, since each block of each layout costs its own launches."""
    a = torch.zeros(draw.batch, draw.n, draw.n, device=draw.device)
    layouts = min(draw.batch, 4)
    for layout in range(layouts):
        members = a[layout::layouts]
        cuts = draw.choices.sample(range(1, draw.n), min(draw.n - 1, draw.choices.randint(1, 5)))
        for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), draw.n], strict=True):
            family = FAMILIES[draw.choices.choice([*MIXED_WEIGHTS, "diagonal", "lapack_zero"])]
            block = family(replace(draw, batch=len(members), n=end - start))
            members[:, start:end, start:end] = block
    return a


LAPACK_SMALLEST = 2.0**-22


def _random_signs(magnitudes: Spectrum) -> Spectrum:
    def spectrum(draw: Draw) -> Tensor:
        return magnitudes(draw) * torch.where(draw.uniform(draw.batch, draw.n) < 0.5, -1, 1)

    return spectrum


def _single_one(draw: Draw) -> Tensor:
    values = draw.linear(LAPACK_SMALLEST, LAPACK_SMALLEST, draw.n)
    values[0] = 1
    return values


def _random_band(draw: Draw) -> Tensor:
    widths = (draw.uniform(draw.batch, 1, 1) * draw.n).long()
    a = FAMILIES["lapack_dense_even_spectrum"](draw)
    return a.masked_fill_(_distance_from_diagonal(draw) > widths, 0)


def _lapack_families() -> dict[str, Family]:
    """The 18 matrix types of DDRVST, LAPACK's test driver for symmetric eigensolvers."""
    spectra: dict[str, Spectrum] = {
        "even": lambda draw: draw.linear(1, LAPACK_SMALLEST, draw.n),
        "geometric": lambda draw: draw.powers(0, math.log10(LAPACK_SMALLEST), draw.n),
        "clustered": _single_one,
    }
    families: dict[str, Family] = {
        "zero": _diagonal(lambda draw: draw.linear(0, 0, draw.n)),
        "identity": _diagonal(lambda draw: draw.linear(1, 1, draw.n)),
        "random_symmetric": lambda d: _symmetric(d.uniform(d.batch, d.n, d.n).mul_(2).sub_(1)),
        "band_even_spectrum": _random_band,
    }
    for name, magnitudes in spectra.items():
        families[f"diag_{name}_spectrum"] = _diagonal(_random_signs(magnitudes))
        families[f"dense_{name}_spectrum"] = _planted(_random_signs(magnitudes))
    for stem in ("diag_geometric", "dense_even", "random_symmetric", "band_even"):
        family = families.get(stem) or families[f"{stem}_spectrum"]
        families[f"{stem}_high_magnitude"] = _scaled(family, math.sqrt(FP32.max))
        families[f"{stem}_low_magnitude"] = _scaled(family, math.sqrt(FP32.tiny))
    return {f"lapack_{name}": family for name, family in families.items()}


FAMILIES: dict[str, Family] = {
    "dense": _dense,
    "rowscale": lambda draw: _dense(replace(draw, cond=max(draw.cond, 4))),
    "spectrum": _planted(_alternating),
    "diagonal": _diagonal(_alternating),
    "psd": _psd,
    "rankdef": _planted(_low_rank(0)),
    "nearrank": _planted(_low_rank(1e-6)),
    "repeated": _planted(_repeated),
    "clustered": _planted(_clustered),
    "band": _band,
    "mixed": _mixed,
    "paired": _planted(_paired),
    "blockdiag": _blockdiag,
    **_lapack_families(),
}


def generate_input(
    batch: int, n: int, cond: int, seed: int, case: str = "dense", stowaway: int = 0
) -> input_t:
    """`batch` symmetric fp32 matrices of order `n`, on the GPU if there is one."""
    for key, value, least in (("batch", batch, 1), ("n", n, 1), ("cond", cond, 0)):
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{key} must be an integer of at least {least}, not {value!r}")
    if stowaway not in (0, 1):
        raise ValueError(f"stowaway must be 0 or 1, not {stowaway!r}")
    name = str(case).lower()
    if name not in FAMILIES:
        raise ValueError(f"unknown case {case!r}; the families are {', '.join(FAMILIES)}")

    tensors = torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(seed)
    draw = Draw(batch, n, cond, tensors, random.Random(seed))
    a = FAMILIES[name](draw).contiguous()
    if stowaway:
        other = "paired" if name in ("dense", "rowscale", "mixed") else "dense"
        a[draw.choices.randrange(batch // 2, batch)] = FAMILIES[other](replace(draw, batch=1))[0]
    return a


def ref_kernel(data: input_t) -> output_t:
    values, vectors = torch.linalg.eigh(data)
    return vectors, values


def workload(data: input_t) -> tuple[int, int]:
    """Bytes (one triangle in, Q and L out) and the flops of reducing A and rotating Q back."""
    batch, n, _ = data.shape
    return 4 * batch * (n * (n + 1) // 2 + n * n + n), batch * 10 * n**3 // 3


# Gates

# What each gate measures, and its allowance in units of n·2⁻²³ (times the scale in `measure`).
GATES = {
    "residual": ("|AQ - QL|", 200),
    "reconstruction": ("|QLQ' - A|", 400),
    "orthogonality": ("|Q'Q - I|", 100),
    "order": ("the largest drop in L", 100),
}


def _norm(a: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a, ord=1, dim=-2).amax(dim=-1)


def _measure_chunk(a: Tensor, q: Tensor, values: Tensor) -> Tensor:
    a, q, values = a.double(), q.double(), values.double()
    scaled = q * values[:, None, :]
    gram = q.mT @ q
    gram.diagonal(dim1=-2, dim2=-1).sub_(1)
    size = _norm(a)
    errors = [
        _norm((a @ q).sub_(scaled)),
        _norm(a.baddbmm(scaled, q.mT, beta=-1)),
        _norm(gram),
        (values.cummax(dim=-1).values - values).amax(dim=-1),
    ]
    scales = [size, size, torch.ones_like(size), values.abs().amax(dim=-1)]
    return torch.stack([torch.stack(errors), torch.stack(scales)])


def measure(a: Tensor, q: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each gate's error and the scale that it is relative to: fp64, [gate, batch], on the CPU."""
    parts = [_measure_chunk(a[p], q[p], values[p]) for p in _chunks(a.shape[0], a.shape[-1])]
    errors, scales = torch.cat(parts, dim=-1).cpu()
    return errors, scales


def _form_fault(name: str, value: object, shape: torch.Size, device: torch.device) -> str:
    if not isinstance(value, Tensor):
        return f"{name} must be a tensor, not {type(value).__name__}"
    if value.shape != shape:
        return f"{name} must have shape {list(shape)}, not {list(value.shape)}"
    if value.dtype != torch.float32:
        return f"{name} must have dtype torch.float32, not {value.dtype}"
    if value.device != device:
        return f"{name} must be on device {device}, not {value.device}"
    return ""


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str, dict[str, float]]:
    """The verdict, its reason, and the largest share of each gate that any matrix used."""
    if not isinstance(output, tuple | list) or len(output) != 2:
        return False, f"the output must be a pair (Q, L), not this {type(output).__name__}", {}
    q, values = output
    for name, value, shape in (("Q", q, data.shape), ("L", values, data.shape[:-1])):
        if fault := _form_fault(name, value, shape, data.device):
            return False, fault, {}

    errors, scales = measure(data, q, values)
    # Products of fp32 numbers cannot overflow fp64, so this finds just the outputs' NaN and Inf.
    if spoiled := (~errors.isfinite()).any(dim=0).nonzero().flatten().tolist():
        name = "L" if q[spoiled[0]].isfinite().all() else "Q"
        return False, f"matrix {spoiled[0]}: {name} holds NaN or Inf", {}

    units = torch.tensor([units for _, units in GATES.values()], dtype=torch.float64)
    allowed = units[:, None] * data.shape[-1] * FP32.eps * scales
    # A zero matrix is allowed no error at all; its share stays finite, to suit JSON.
    shares = (errors / allowed.clamp_min(1e-300)).clamp_max(FP32.max)
    used = dict(zip(GATES, shares.amax(dim=1).tolist(), strict=True))
    if max(used.values()) <= 1:
        return True, "", used

    gate, matrix = divmod(int(shares.argmax()), len(data))
    name = [*GATES][gate]
    failures = int((shares > 1).any(dim=0).sum())
    message = (
        f"matrix {matrix} fails the {name} gate: {GATES[name][0]} is {errors[gate, matrix]:.3g}, "
        f"allowed {allowed[gate, matrix]:.3g} ({failures} of {len(data)} matrices fail)"
    )
    return False, message, used

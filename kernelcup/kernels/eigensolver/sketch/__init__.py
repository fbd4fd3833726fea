"""Estimates every eigenpair's residual from 32 random projections, in one pass over A and Q.

Roundings to fp16 usually cancel, but some matrices make them add up, so no bound from a matrix's
norms or spectrum can vouch for the result.
"""

import secrets
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import launches

# Drawn for each process: no input can be made to evade the probes, and calls repeat to the bit.
SEED = secrets.randbits(31)

_MULTIPLY, _FLAG, _MEASURE = (
    Path(__file__).with_name(f"{name}.cu")
    for name in ("multiply_probes", "flag_residuals", "measure_residuals")
)
_PROBES = _STRIP = 32


class Sketch(NamedTuple):
    """What the estimate needs of each matrix, as multiply_probes.cu leaves it."""

    scales: Tensor
    products: Tensor
    norms: Tensor


def allocate(a: Tensor, scales: Tensor) -> Sketch:
    """`scales` bring `a` into fp16's range."""
    batch, strips = len(a), -(-a.shape[-1] // _STRIP)
    products = a.new_empty(batch, strips * _STRIP * _PROBES, dtype=torch.float16)
    return Sketch(scales, products, a.new_empty(batch, strips))


def fill(sketch: Sketch, a: Tensor) -> None:
    """The pass over A, which may run beside the solver."""
    batch, strips = sketch.norms.shape
    kernel = launches.load(_MULTIPLY, "multiply_probes")
    kernel.launch(-(-batch * strips // 2), 64, a, *sketch, batch, a.shape[-1], strips, SEED)


def flag_large_residuals(
    sketch: Sketch, values: Tensor, vectors: Tensor, limit: float, flags: Tensor
) -> None:
    """Sets `flags` [B] where some √n·‖Aq − λq‖₂, which bounds its 1-norm, seems over limit·‖A‖₁.

    `vectors` is as `ormtr.apply` returns it.
    """
    (batch, strips), n = sketch.norms.shape, values.shape[1]
    arguments = (vectors, values, *sketch, n, strips, SEED, limit / n**0.5, flags)
    jit.load(_FLAG, "flag_residuals").launch(batch * strips, 128, *arguments)


def relative_residuals(
    sketch: Sketch, a: Tensor, values: Tensor, vectors: Tensor, chosen: list[int]
) -> list[float]:
    """‖AQ − QL‖₁/‖A‖₁ of the `chosen` matrices, in full: infinite in place of NaN."""
    strips, n = sketch.norms.shape[1], a.shape[-1]
    places = torch.tensor(chosen, dtype=torch.int32, device="cpu").to(a.device, non_blocking=True)
    worst = a.new_empty(len(chosen), -(-strips // 2))
    arguments = (a, vectors, values, sketch.scales, sketch.norms, places, n, strips, worst)
    jit.load(_MEASURE, "measure_residuals").launch(worst.numel(), 256, *arguments)
    return [max(slabs) for slabs in worst.tolist()]

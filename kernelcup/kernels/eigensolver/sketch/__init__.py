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
    for name in ("multiply_probes", "flag_residuals", "measure")
)
_PROBES = _STRIP = 32
_MEASURE_WARPS = 16  # They fill an SM.


class Sketch(NamedTuple):
    """What the estimate needs of each matrix, as multiply_probes.cu leaves it."""

    scales: Tensor | None
    products: Tensor
    norms: Tensor


class Check(NamedTuple):
    """What a kernel needs to flag large residuals. `arguments` are those of estimate.cuh."""

    products: Tensor
    arguments: tuple[jit.Argument, ...]


NO_ARGUMENTS = (None, None, None, None, 0.0, 0)


def allocate(a: Tensor, scales: Tensor | None) -> Sketch:
    """`scales` bring `a` into fp16's range, if it needs that."""
    batch, strips = len(a), -(-a.shape[-1] // _STRIP)
    products = a.new_empty(batch, 2 * _PROBES, strips * _STRIP, dtype=torch.float16)
    return Sketch(scales, products, a.new_empty(batch, strips))


def fill(sketch: Sketch, a: Tensor, pdl: bool = False) -> None:
    """The pass over A, which may run beside the solver: with `pdl`, beside the kernel before."""
    batch, strips = sketch.norms.shape
    kernel = launches.load(_MULTIPLY, "multiply_probes")
    kernel.launch(
        -(-batch * strips // 2), 64, a, *sketch, batch, a.shape[-1], strips, SEED, pdl=pdl
    )


def check(sketch: Sketch, values: Tensor, limit: float, flags: Tensor) -> Check:
    """To set `flags` [B] where some √n·‖Aq − λq‖₂, a bound on its 1-norm, seems over limit·‖A‖₁."""
    n = values.shape[1]
    return Check(sketch.products, (sketch.scales, sketch.norms, values, flags, limit / n**0.5, n))


def flag_large_residuals(check: Check, vectors: Tensor) -> None:
    """The pass over Q, which is laid out as `ormtr.apply` returns it."""
    batch, _, padded = check.products.shape
    arguments = (vectors, check.products, SEED, *check.arguments)
    jit.load(_FLAG, "flag_residuals").launch(batch * padded // _STRIP, 128, *arguments)


def flag_failures(
    sketch: Sketch,
    answer: tuple[Tensor, Tensor, Tensor],
    chosen: Tensor,
    limit: float,
    flags: Tensor,
    reconstruction: bool = False,
) -> None:
    """Measures some of the `answer` (A, L, Q), and sets `flags` where ‖AQ − QL‖₁ > limit·‖A‖₁.

    `chosen`, int32, holds their number and then their places. With `reconstruction`, it also flags
    those whose ‖QLQᵀ − A‖₁ is over twice that.
    """
    a, values, vectors = answer
    arguments = (a, vectors, chosen, sketch.scales, sketch.norms, values, flags, limit, a.shape[-1])
    kernel = jit.load(_MEASURE, "measure", GATES=1 + reconstruction)
    warps = min(sketch.norms.shape[1], _MEASURE_WARPS)
    kernel.launch(jit.current_gpu().sm_count * (_MEASURE_WARPS // warps), 32 * warps, *arguments)

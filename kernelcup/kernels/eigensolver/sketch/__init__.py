"""Estimates every eigenpair's residual from 32 random projections, in one pass over A and Q.

Roundings to fp16 usually cancel, but some matrices make them add up, so no bound from a matrix's
norms or spectrum can vouch for the result.
"""

import secrets
from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.sytrd import padded_order

# Drawn for each process: no input can be made to evade the probes, and calls repeat to the bit.
_SEED = secrets.randbits(31)

_MULTIPLY, _FLAG = (
    Path(__file__).with_name(f"{name}.cu") for name in ("multiply_probes", "flag_residuals")
)
_WARPS, _STRIP_BYTES = 2, 2048


def flag_large_residuals(
    a: Tensor, scales: Tensor, values: Tensor, vectors: Tensor, limit: float, flags: Tensor
) -> None:
    """Sets `flags` [B] where some √n·‖Aq − λq‖₂, which bounds its 1-norm, seems over limit·‖A‖₁.

    `vectors` is as `ormtr.apply` returns it. `scales` bring `a` into fp16's range.
    """
    batch, n, _ = a.shape
    strips = padded_order(n) // 16
    sketches = a.new_empty(batch, strips, _STRIP_BYTES, dtype=torch.uint8)
    shared = (scales, sketches, a.new_empty(batch, strips), n, strips)
    grid = (batch * strips // _WARPS, 32 * _WARPS)
    jit.load(_MULTIPLY, "multiply_probes").launch(*grid, a, *shared, _SEED)
    jit.load(_FLAG, "flag_residuals").launch(*grid, vectors, values, *shared, limit / n**0.5, flags)

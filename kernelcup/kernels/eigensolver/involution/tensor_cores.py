"""The involution path on tensor cores: factorise, multiply the reflectors out, and verify."""

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver.involution.expand import expand
from kernelcup.kernels.eigensolver.involution.factor import factor
from kernelcup.kernels.eigensolver.involution.plain import RECONSTRUCTION_UNITS, RESIDUAL_UNITS
from kernelcup.kernels.eigensolver.involution.verify import error_norms


def attempt(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L and Q as if every matrix were an involution, and the share of the gates that each uses."""
    n = a.shape[-1]
    packed, column_norms, reflectors, signs = factor(a)

    # A stable sort of two values: the padding, all +1, stays at the end.
    negative = signs < 0
    so_far = negative.cumsum(dim=-1, dtype=torch.int32)
    negatives = so_far[:, -1:].contiguous()
    index = torch.arange(signs.shape[-1], dtype=torch.int32, device=a.device)
    places = torch.where(negative, so_far - 1, negatives + index - so_far)
    values = torch.ones_like(a[:, 0]).masked_fill_(index[:n] < negatives, -1)

    vectors, rounded = expand(reflectors, places, n)
    residual, reconstruction = error_norms(packed, rounded, negatives)
    units = torch.maximum(residual / RESIDUAL_UNITS, reconstruction / RECONSTRUCTION_UNITS)
    return values, vectors.mT, units / (column_norms[:, :n].amax(dim=-1) * (n * 2.0**-23))

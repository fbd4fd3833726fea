"""Scaling and blocked Householder tridiagonalisation in plain torch, rounding as the kernels do.

It leaves out one rounding of the fp16 kernels, whose sums down a tile's columns start in fp16.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from kernelcup.kernels.eigensolver.sytrd import Reduction, padded_order

PANEL = 16
HEADROOM_BITS = 3
NEGLIGIBLE_SQUARE = 1e-20


def matrix_scales(a: Tensor, storage: torch.dtype) -> Tensor:
    """The powers of two that bring n·max|a| just under 2¹², or NaN where `a` is not finite.

    For fp16, a guess from the diagonal stands in for max|a| unless it is too small.
    """
    n, largest = a.shape[-1], a.tril().abs().amax((1, 2))
    exponents = _exponents(largest)
    if storage == torch.float16:
        sample = a.diagonal(dim1=1, dim2=2)[:, torch.arange(32) * (n - 1) // 31].abs().amax(1)
        exponents = exponents.maximum((_exponents(sample) + HEADROOM_BITS).clamp_max(127))
    shifts = (11 - (n - 1).bit_length() - exponents).clamp(-126, 126)
    return torch.where(largest.isfinite(), torch.ldexp(torch.ones_like(largest), shifts), torch.nan)


def _exponents(x: Tensor) -> Tensor:
    return torch.frexp(x.clamp_min(2.0**-127)).exponent - 1


def reduce(a: Tensor, storage: torch.dtype) -> Reduction:
    """Reduce the lower triangles of fp32 `a`, with the matrix, V and W kept in `storage`."""

    def stored(x: Tensor) -> Tensor:
        return x.to(storage).float()

    batch, n, _ = a.shape
    size = padded_order(n)
    scales = matrix_scales(a, storage)
    matrix = stored((a.tril() + a.tril(-1).mT) * scales[:, None, None])
    matrix = pad(matrix, (0, size - n, 0, size - n))
    diagonal, offdiagonal, taus = a.new_zeros(3, batch, size)
    reflectors, partners = a.new_zeros(2, batch, size, size)
    column = matrix[:, 0].clone()
    for k in range(size - 1):
        diagonal[:, k] = column[:, k]
        v, taus[:, k], offdiagonal[:, k] = _reflector(column, k, storage)

        # Row 0 of `both` becomes A·v, and row 1 column k + 1, less the panel's pending updates.
        panel = slice(k - k % PANEL, k)
        factors = torch.stack([v, torch.zeros_like(v)], 1)
        factors[:, 1, k + 1] = 1
        both = factors @ matrix
        both -= stored(factors @ partners[:, panel].mT) @ reflectors[:, panel]
        both -= stored(factors @ reflectors[:, panel].mT) @ partners[:, panel]

        tau = taus[:, k, None]
        w = tau * both[:, 0]
        w -= tau / 2 * (v * w).sum(1, keepdim=True) * v
        w[:, : k + 1] = 0
        column = both[:, 1] - v * w[:, k + 1, None] - w * v[:, k + 1, None]
        reflectors[:, k], partners[:, k] = v, stored(w)
        if k % PANEL == PANEL - 1:
            panel = slice(k + 1 - PANEL, k + 1)
            update = reflectors[:, panel].mT @ partners[:, panel]
            matrix = stored(matrix - update - update.mT)
    diagonal[:, -1] = column[:, -1]
    return Reduction(reflectors.to(storage), taus, diagonal, offdiagonal, scales)


def _reflector(column: Tensor, k: int, storage: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """v, tau and the off-diagonal element; sytrd/householder.cuh explains them."""
    alpha, tail = column[:, k + 1], column.to(storage, copy=True).float()
    tail[:, : k + 2] = 0
    square = tail.square().sum(1)
    skipped = square < NEGLIGIBLE_SQUARE
    pivot = alpha + (alpha * alpha + square).sqrt().copysign(alpha)
    if storage == torch.float16:
        scale = torch.ldexp(torch.ones_like(pivot), -torch.frexp(pivot).exponent)
    else:
        scale = 1 / pivot
    v = tail * scale[:, None]
    v[:, k + 1] = pivot * scale
    v = v.to(storage).float().masked_fill(skipped[:, None], 0)
    tau = (2 / v.square().sum(1)).masked_fill(skipped, 0)
    lead = v[:, k + 1]
    return v, tau, alpha - tau * lead * (lead * alpha + (v * tail).sum(1))

"""From the tridiagonal's eigenvectors Z back to the matrix's: Q = H₀H₁… Z.

The reflectors' type sets the precision: fp16 works in fp16 and ends with a Newton–Schulz step; fp32
works in split precision and needs none.
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from kernelcup.kernels import jit, tensor_map
from kernelcup.kernels.eigensolver.back import polish
from kernelcup.kernels.eigensolver.back.reflect import PANEL, reflect
from kernelcup.kernels.eigensolver.back.residual import relative_residuals

__all__ = ["back_transform", "fold", "relative_residuals"]

_FOLD = Path(__file__).with_name("fold.cu")
_FOLD_SHARED_BYTES = 100_864
_ON_CHIP = Path(__file__).with_name("on_chip.cu")
_ON_CHIP_SHARED_BYTES = 231_424
_LARGEST_ON_CHIP = 512
_TILE = 64
_SWEEP = Path(__file__).with_name("sweep.cu")


def fold(reflectors: Tensor, taus: Tensor) -> Tensor:
    """The part of the work that needs no eigenvectors, and so may run beside their solver.

    Hₖ = I − taus[k]·v·vᵀ, where v is row k of `reflectors` [B, P, P], zero up to column k.
    """
    batch, padded, _ = reflectors.shape
    folded = torch.empty_like(reflectors)
    kernel = jit.load(_FOLD, "fold", SINGLE=reflectors.dtype == torch.float32)
    grid = (batch, -(-padded // PANEL.value))
    kernel.launch(grid, 256, reflectors, taus, folded, padded, shared=_FOLD_SHARED_BYTES)
    return folded


def back_transform(reflectors: Tensor, folded: Tensor, vectors: Tensor) -> Tensor:
    """Q, fp32 [B, n, n] and column-major. This overwrites `folded` and `vectors` [B, n, n]."""
    batch, n, _ = vectors.shape
    rows = _padded_rows(vectors, reflectors.shape[-1])
    if _fits_on_chip(rows):
        return _on_chip(rows, reflectors, folded)[:, :n, :n].mT
    if rows.dtype == torch.float16 and jit.device_limits().capability == (9, 0):
        _sweep(rows, reflectors, folded)
    else:
        reflect(rows, reflectors, folded)
    if rows.dtype == torch.float32:
        return rows[:, :n, :n].mT
    out = rows.new_empty(batch, n, n, dtype=torch.float32)
    polish.defect(rows, folded)
    polish.correct(rows, folded, out)
    return out.mT


def _fits_on_chip(rows: Tensor) -> bool:
    hopper = jit.device_limits().capability == (9, 0)
    return hopper and rows.dtype == torch.float16 and rows.shape[-1] <= _LARGEST_ON_CHIP


def _on_chip(
    rows: Tensor, reflectors: Tensor, folded: Tensor, laps: Tensor | None = None, **defines: int
) -> Tensor:
    batch, padded, _ = rows.shape
    out = torch.empty_like(rows, dtype=torch.float32)
    slabs = -(-padded // PANEL.value)
    groups = min(batch, jit.device_limits().sm_count // slabs)
    maps = [tensor_map.describe(x, (1, PANEL.value, _TILE)) for x in (rows, reflectors, folded)]
    kernel = jit.load(_ON_CHIP, "on_chip", TILES=-(-padded // _TILE), **defines)
    kernel.launch(
        groups * slabs,
        384,
        *maps,
        folded,
        out,
        batch,
        padded,
        laps,
        shared=_ON_CHIP_SHARED_BYTES,
        cooperative=True,
    )
    return out


def _sweep(rows: Tensor, reflectors: Tensor, folded: Tensor, **defines: int) -> None:
    batch, padded, _ = rows.shape
    blocks = min(batch * -(-padded // PANEL.value), jit.device_limits().sm_count)
    maps = [tensor_map.describe(x, (1, PANEL.value, _TILE)) for x in (rows, reflectors, folded)]
    kernel = jit.load(_SWEEP, "sweep", **defines)
    kernel.launch(blocks, 384, *maps, batch, padded, shared=_ON_CHIP_SHARED_BYTES)


def _padded_rows(vectors: Tensor, padded: int) -> Tensor:
    """Eigenvectors as rows of a zero-padded [B, P, P], of which `conquer` returns a view."""
    batch, n, _ = vectors.shape
    if vectors.stride() == (padded * padded, 1, padded):
        return vectors.as_strided((batch, padded, padded), (padded * padded, padded, 1))
    return pad(vectors.mT, (0, padded - n, 0, padded - n)).contiguous()

"""From the tridiagonal's eigenvectors Z back to the matrix's: Q = H₀H₁… Z, on Hopper.

The reflectors' type sets the precision: fp16 works in fp16 and ends with a Newton–Schulz step; fp32
works in split precision and needs none. P is n rounded up to 16.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from kernelcup.kernels import jit, tensor_map
from kernelcup.kernels.eigensolver.back.residual import relative_residuals

__all__ = ["Folder", "back_transform", "fold", "relative_residuals"]

LARGEST_ON_CHIP = 512

_PANEL, _TILE = 128, 64
_FOLD_SHARED_BYTES = {torch.float16: 112_640, torch.float32: 178_176}
_RING_SHARED_BYTES = 231_424
_SOURCES = {
    name: Path(__file__).with_name(f"{name}.cu")
    for name in ("fold", "on_chip", "polish", "sweep", "sweep_split")
}


def fold(reflectors: Tensor, taus: Tensor) -> Tensor:
    """The part of the work that needs no eigenvectors. It splits fp32 reflectors in place.

    Hₖ = I − taus[k]·v·vᵀ, where v is row k of `reflectors` [B, P, P], zero up to column k. A v that
    is not zero has a norm between ½ and 16. It is read only from its panel's first column on.
    """
    folded = torch.empty_like(reflectors)
    _fold(range(_panels(taus.shape[1])), reflectors, taus, folded)
    return folded


class Folder:
    """`fold`, part by part on a second stream, while the caller's stream has other work."""

    def __init__(self, reflectors: Tensor, taus: Tensor) -> None:
        # Allocated now, it shares no memory with the work that it will run beside.
        self._tensors = reflectors, taus, torch.empty_like(reflectors)
        self.stream = torch.cuda.Stream() if reflectors.is_cuda else None
        self._matrices = self._panels = 0  # what is folded already

    @contextlib.contextmanager
    def beside(self, matrices: int, columns: int) -> Iterator[None]:
        """Folds the first `columns` of the first `matrices`, which are final before this block."""
        padded = self._tensors[0].shape[-1]
        panels = _panels(padded) if columns == padded else columns // _PANEL
        if self.stream and panels:
            self.stream.wait_stream(torch.cuda.current_stream())
        yield
        # Launched last, it fills the SMs that the block leaves idle. First, it would crowd them.
        old, new = range(self._matrices), range(self._matrices, matrices)
        for part, span in ((old, range(self._panels, panels)), (new, range(panels))):
            if part and span:
                with torch.cuda.stream(self.stream):
                    _fold(span, *(x[part.start : part.stop] for x in self._tensors))
        if panels:
            self._matrices, self._panels = matrices, panels

    def wait(self) -> None:
        """Holds the caller's stream until all on `stream` is done."""
        if self.stream:
            torch.cuda.current_stream().wait_stream(self.stream)

    def result(self) -> Tensor:
        self.wait()
        return self._tensors[2]


def back_transform(reflectors: Tensor, folded: Tensor, vectors: Tensor) -> Tensor:
    """Q, fp32 [B, n, n] and column-major. This overwrites `folded` and `vectors` [B, n, n]."""
    n, padded = vectors.shape[-1], reflectors.shape[-1]
    rows = _padded_rows(vectors, padded)
    if rows.dtype == torch.float32:
        _sweep(rows, reflectors, folded)
    elif padded <= LARGEST_ON_CHIP:
        rows = _on_chip(rows, reflectors, folded)
    else:
        _sweep(rows, reflectors, folded)
        rows = _polished(rows, folded)
    return rows[:, :n, :n].mT


def _padded_rows(vectors: Tensor, padded: int) -> Tensor:
    """Eigenvectors as rows of a zero-padded [B, P, P], of which `conquer` returns a view."""
    batch, n, _ = vectors.shape
    if vectors.stride() == (padded * padded, 1, padded):
        return vectors.as_strided((batch, padded, padded), (padded * padded, padded, 1))
    return pad(vectors.mT, (0, padded - n, 0, padded - n)).contiguous()


def _kernel(name: str, **defines: int) -> jit.Kernel:
    return jit.load(_SOURCES[name], name, **defines)


def _tile_maps(*tensors: Tensor) -> list[bytes]:
    return [tensor_map.describe(tensor, (1, _PANEL, _TILE)) for tensor in tensors]


def _halves(reflectors: Tensor, folded: Tensor) -> tuple[Tensor, Tensor]:
    """V and U as fp16, which is how fold.cu leaves them in either precision."""
    return reflectors.view(torch.float16), folded.view(torch.float16).view(-1, *folded.shape[1:])


def _panels(padded: int) -> int:
    return -(-padded // _PANEL)


def _fold(panels: range, reflectors: Tensor, taus: Tensor, folded: Tensor) -> None:
    batch, padded, _ = reflectors.shape
    kernel = _kernel("fold", SINGLE=reflectors.dtype == torch.float32)
    grid, shared = (batch, len(panels)), _FOLD_SHARED_BYTES[folded.dtype]
    v, u = _halves(reflectors, folded)
    maps = *_tile_maps(v), tensor_map.describe(u, (1, 16, _TILE))
    kernel.launch(grid, 256, *maps, taus, folded, padded, panels.start, shared=shared)


def _on_chip(rows: Tensor, reflectors: Tensor, folded: Tensor) -> Tensor:
    batch, padded, _ = rows.shape
    out = torch.empty_like(rows, dtype=torch.float32)
    slabs = _panels(padded)
    blocks = slabs * min(batch, jit.device_limits().sm_count // slabs)
    arguments: list[jit.Argument] = [
        *_tile_maps(rows, reflectors, folded),
        folded,
        out,
        batch,
        padded,
    ]
    kernel = _kernel("on_chip", TILES=-(-padded // _TILE))
    kernel.launch(blocks, 384, *arguments, shared=_RING_SHARED_BYTES, cooperative=True)
    return out


def _sweep(rows: Tensor, reflectors: Tensor, folded: Tensor) -> None:
    batch, padded, _ = rows.shape
    kernel = _kernel("sweep" if rows.dtype == torch.float16 else "sweep_split")
    maps = _tile_maps(rows.view(torch.float16), *_halves(reflectors, folded))
    blocks = min(batch * _panels(padded), jit.device_limits().sm_count)
    kernel.launch(blocks, 384, *maps, batch, padded, shared=_RING_SHARED_BYTES)


def _polished(rows: Tensor, scratch: Tensor) -> Tensor:
    batch, padded, _ = rows.shape
    out = torch.empty_like(rows, dtype=torch.float32)
    maps = [tensor_map.describe(tensor, (1, _TILE, _TILE)) for tensor in (rows, scratch)]
    arguments: list[jit.Argument] = [
        *maps,
        scratch,
        out.new_empty(batch, padded),
        out,
        batch,
        padded,
    ]
    for correct in (0, 1):
        kernel = _kernel("polish", CORRECT=correct)
        kernel.launch(jit.device_limits().sm_count, 384, *arguments, shared=_RING_SHARED_BYTES)
    return out

"""From the tridiagonal matrix's eigenvectors Z back to A's (LAPACK's ormtr): Q = H₀H₁… Z.

The reflectors' type sets the precision: fp16 works in fp16 and ends with a Newton–Schulz step; fp32
works in split precision and needs none. P is n rounded up to sytrd.PADDING.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import launches, sketch

LARGEST_FUSED = 512

_PANEL, _TILE = 128, 64
_MOST_SHARES = 6  # of a slab, in orgtr.cu. Each reads the terms of all.
_LARFT_SLOTS, _LARFT_OTHER_BYTES = 4, 47_104  # A slot holds 64 columns of a panel.
_TILE_RESIDUALS = 128 * 32  # floats: see residuals.cuh
_FUSED_SHARED_BYTES = 227 * 1024
_EMPTY = Path(jit.__file__).with_name("empty.cu")
_SOURCES = {path.stem: path for path in Path(__file__).parent.glob("*.cu")}


def larft(reflectors: Tensor, taus: Tensor) -> Tensor:
    """U, such that each panel's product is I − VᵀU. It splits fp32 reflectors in place.

    Hₖ = I − taus[k]·v·vᵀ, where v is row k of `reflectors` [B, P, P], zero up to column k. A v that
    is not zero has a norm between ½ and 16. It is read only from its panel's first column on.
    """
    u = torch.empty_like(reflectors)
    _larft(range(_panels(taus.shape[1])), reflectors, taus, u)
    return u


class AsyncLarft:
    """`larft`, part by part on a second stream, while the caller's stream has other work.

    With `in_order`, it stays on the caller's stream.
    """

    def __init__(self, reflectors: Tensor, taus: Tensor, in_order: bool = False) -> None:
        # Allocated now, it shares no memory with the work that it will run beside.
        self._tensors = reflectors, taus, torch.empty_like(reflectors)
        self.stream = launches.SideStream(None if in_order else jit.side_stream(reflectors.device))
        self._matrices = self._panels = 0  # what is done already

    @contextlib.contextmanager
    def beside(self, matrices: int, columns: int) -> Iterator[None]:
        """Takes the first `columns` of the first `matrices`, which are final before this block."""
        padded = self._tensors[0].shape[-1]
        panels = _panels(padded) if columns == padded else columns // _PANEL
        if panels:
            self.stream.fork()
        yield
        # Launched last, it fills the SMs that the block leaves idle. First, it would crowd them.
        if panels and matrices < len(self._tensors[0]):
            with self.stream.current():  # Both are ready at once, so this gives the block a start.
                launches.load(_EMPTY, "empty").launch(1, 32)
        old, new = range(self._matrices), range(self._matrices, matrices)
        for part, span in ((old, range(self._panels, panels)), (new, range(panels))):
            if part and span:
                with self.stream.current():
                    _larft(span, *(x[part.start : part.stop] for x in self._tensors))
        if panels:
            self._matrices, self._panels = matrices, panels

    def result(self) -> Tensor:
        self.stream.join()
        return self._tensors[2]


def apply(
    reflectors: Tensor,
    u: Tensor,
    vectors: Tensor,
    *,
    normalize: bool = False,
    check: sketch.Check | None = None,
) -> Tensor:
    """Q, fp32 [B, n, n] and column-major. This overwrites `u` and `vectors` [B, n, n].

    In fp16, it can carry out a `check` of Q.
    """
    n, padded = vectors.shape[-1], reflectors.shape[-1]
    rows = padded_rows(vectors, padded)
    if rows.dtype == torch.float32:
        _larfb(rows, reflectors, u)
    elif padded <= LARGEST_FUSED and jit.current_gpu().arch.shared_per_block >= _FUSED_SHARED_BYTES:
        rows = _fused(rows, reflectors, u, check)
    else:
        _larfb(rows, reflectors, u)
        in_passing = jit.current_gpu().arch.wgmma  # Other cards lack the registers.
        rows = _newton_schulz(rows, u, check if in_passing else None)
        if check and not in_passing:
            sketch.flag_large_residuals(check, rows)
    if normalize:
        normalize_rows(rows)
    return rows[:, :n, :n].mT


def orgtr(reflectors: Tensor, taus: Tensor, q: Tensor, sm_count: int) -> None:
    """Fills `q` [B, P, P] with H₀H₁… itself, on this many SMs. It takes fp32, as `larft`."""
    (batch, padded, _), u = reflectors.shape, larft(reflectors, taus)
    panels, shared = _panels(padded), jit.current_gpu().arch.shared_per_block
    kernel, maps = _kernel("orgtr", shared), _tile_maps(*_halves(reflectors, u))
    terms, old_shares = q.new_empty(2, max(batch * panels, sm_count), _PANEL, _PANEL).unbind(), 0
    for panel in range(panels - 1, -2, -1):
        slabs = panels - max(panel, 0)
        shares = max(1, min(_MOST_SHARES, slabs, sm_count // (batch * slabs)))
        arguments = (q, terms[panel % 2], terms[1 - panel % 2], old_shares, panel, padded)
        kernel.launch((shares, slabs, batch), 384, *maps, *arguments, shared=shared, pdl=True)
        old_shares = shares


def normalize_rows(rows: Tensor) -> None:
    """For rows [B, P, P] whose length is nearly 1."""
    count, kernel = rows[..., 0].numel(), launches.load(_SOURCES["normalize"], "normalize")
    kernel.launch(-(-count // 8), 256, rows, np.int64(count), rows.shape[-1] // 4)


def padded_rows(vectors: Tensor, padded: int) -> Tensor:
    """Eigenvectors as rows of a zero-padded [B, P, P], of which stedc returns a view."""
    batch, n, _ = vectors.shape
    if vectors.stride() == (padded * padded, 1, padded):
        return vectors.as_strided((batch, padded, padded), (padded * padded, padded, 1))
    return pad(vectors.mT, (0, padded - n, 0, padded - n)).contiguous()


def _kernel(name: str, shared: int, **defines: int) -> jit.Kernel:
    return launches.load(_SOURCES[name], name, SHARED_BYTES=shared, **defines)


def _tile_maps(*tensors: Tensor) -> list[bytes]:
    return [launches.describe(tensor, (1, _PANEL, _TILE)) for tensor in tensors]


def _halves(reflectors: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """V and U as fp16, which is how larft.cu leaves them in either precision."""
    return reflectors.view(torch.float16), u.view(torch.float16).view(-1, *u.shape[1:])


def _panels(padded: int) -> int:
    return -(-padded // _PANEL)


def _checking(check: sketch.Check | None, any_map: bytes) -> tuple[jit.Argument, ...]:
    """The last arguments of a kernel that can carry out a check."""
    if check is None:
        return any_map, *sketch.NO_ARGUMENTS
    return launches.describe(check.products, (1, _TILE, _TILE)), *check.arguments


def _larft(panels: range, reflectors: Tensor, taus: Tensor, u: Tensor) -> None:
    batch, padded, _ = reflectors.shape
    room, slot = jit.current_gpu().arch.shared_per_block, _PANEL * _TILE * u.itemsize
    slots = min(_LARFT_SLOTS, (room - _LARFT_OTHER_BYTES) // slot)
    grid, shared = (batch, len(panels)), _LARFT_OTHER_BYTES + slots * slot
    kernel = _kernel("larft", shared, FP32=u.dtype == torch.float32, STREAM_SLOTS=slots)
    v_halves, u_halves = _halves(reflectors, u)
    maps = *_tile_maps(v_halves), launches.describe(u_halves, (1, 16, _TILE))
    kernel.launch(grid, 256, *maps, taus, u, padded, panels.start, shared=shared)


def _fused(rows: Tensor, reflectors: Tensor, u: Tensor, check: sketch.Check | None) -> Tensor:
    batch, padded, _ = rows.shape
    out, gpu = torch.empty_like(rows, dtype=torch.float32), jit.current_gpu()
    slabs, shared = _panels(padded), gpu.arch.shared_per_block
    ctas, maps = slabs * min(batch, gpu.sm_count // slabs), _tile_maps(rows, reflectors, u)
    kernel = _kernel("fused_f16", shared, TILES=-(-padded // _TILE), CHECKS=bool(check))
    arguments = (*maps, u, out, batch, padded, *_checking(check, maps[0]))
    kernel.launch(ctas, 384, *arguments, shared=shared, cooperative=True)
    return out


def _larfb(rows: Tensor, reflectors: Tensor, u: Tensor) -> None:
    (batch, padded, _), gpu = rows.shape, jit.current_gpu()
    ctas, shared = min(batch * _panels(padded), gpu.sm_count), gpu.arch.shared_per_block
    kernel = _kernel("larfb_f16" if rows.dtype == torch.float16 else "larfb_f32", shared)
    maps = _tile_maps(rows.view(torch.float16), *_halves(reflectors, u))
    kernel.launch(ctas, 384, *maps, batch, padded, shared=shared)


def _newton_schulz(rows: Tensor, scratch: Tensor, check: sketch.Check | None) -> Tensor:
    (batch, padded, _), gpu = rows.shape, jit.current_gpu()
    out, shared = torch.empty_like(rows, dtype=torch.float32), gpu.arch.shared_per_block
    y, m = (launches.describe(tensor, (1, _TILE, _TILE)) for tensor in (rows, scratch))
    down = _panels(padded)
    across = -(-down // 2)
    parts = out.new_empty(batch, down, across, _TILE_RESIDUALS) if check else None
    outputs = (scratch, out.new_empty(batch, padded), out)
    arguments = (y, m, *outputs, batch, padded, parts, *_checking(check, y))
    for correct in (False, True):
        kernel = _kernel("newton_schulz", shared, CORRECT=correct, CHECKS=correct and bool(check))
        kernel.launch(gpu.sm_count, 384, *arguments, shared=shared)
    if check:
        kernel = launches.load(_SOURCES["sum_residuals"], "sum_residuals")
        kernel.launch(batch * down, 256, parts, down, across, *check.arguments)
    return out

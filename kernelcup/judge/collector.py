"""Takes the judge's own copy of an output, from wherever the runner says that it lies."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from kernelcup.judge.verdict import forged
from kernelcup.runner import layout, memory
from kernelcup.runner.driver import CudaError, checked, cu
from kernelcup.runner.memory import Buffer

_MAX_MAPPED = 1024
_LAZY_PEER_ACCESS = int(cu.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)


class Unreachable(Exception):
    """The driver would not map one of the runner's allocations."""


class _Mapping(NamedTuple):
    address: int
    size: int


class Collector:
    def __init__(
        self, shared: Mapping[str, Mapping[str, Buffer]], copy: memory.Copy = memory.copy
    ) -> None:
        """`shared` holds the buffers that the judge gave the runner, by role and space."""
        self._shared, self._copy = shared, copy
        self._mapped: dict[str, _Mapping] = {}
        self.own_copy: dict[str, Buffer] = {}
        weakref.finalize(self, _unmap, self._mapped)

    def collect(self, pieces: Sequence[layout.Piece]) -> None:
        """Lays the pieces out one after another in `own_copy`. On a GPU that is only queued."""
        self._map({piece.source for piece in pieces} - self._shared.keys())
        sources = [self._address(piece) for piece in pieces]
        for space, size in layout.sizes_of(pieces).items():
            if space not in self.own_copy or self.own_copy[space].size < size:
                self.own_copy.pop(space, None)
                content = torch.zeros(size, dtype=torch.uint8, device=space)
                self.own_copy[space] = Buffer.over(content)
        targets = {space: buffer.address for space, buffer in self.own_copy.items()}
        for piece, source in zip(pieces, sources, strict=True):
            self._copy(piece.space, targets[piece.space], source, piece.size)
            targets[piece.space] += layout.aligned(piece.size)

    def forget(self) -> None:
        """A mapping would keep an allocation alive after the runner has freed it."""
        _unmap(self._mapped)

    def _address(self, piece: layout.Piece) -> int:
        if piece.source in self._shared:
            holder: Buffer | _Mapping | None = self._shared[piece.source].get(piece.space)
        else:
            holder = self._mapped[piece.source]
        if holder is None or piece.offset + piece.size > holder.size:
            raise forged("an output that reaches outside its buffer")
        return holder.address + piece.offset

    def _map(self, handles: set[str]) -> None:
        if handles <= self._mapped.keys():
            return
        try:
            self._map_new(handles)
        except Unreachable:  # A stale mapping may stand in the way of its successor.
            self.forget()
            self._map_new(handles)

    def _map_new(self, handles: set[str]) -> None:
        for text in handles - self._mapped.keys():
            if len(self._mapped) == _MAX_MAPPED:
                raise Unreachable(f"over {_MAX_MAPPED} allocations")
            handle, content = cu.CUipcMemHandle(), bytes.fromhex(text)
            ctypes.memmove(handle.getPtr(), content, len(content))
            try:
                address = int(checked(cu.cuIpcOpenMemHandle(handle, _LAZY_PEER_ACCESS)))
            except CudaError as error:
                raise Unreachable(str(error)) from None
            # The size is the driver's word, and not the runner's.
            status, base, size = cu.cuMemGetAddressRange(address)
            self._mapped[text] = _Mapping(address, 0 if status else int(base) + size - address)


def _unmap(mapped: dict[str, _Mapping]) -> None:
    while mapped:
        cu.cuIpcCloseMemHandle(mapped.popitem()[1].address)

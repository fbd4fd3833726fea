"""Tells the judge where to find an output.

On a GPU the judge reads it where it lies, since a copy by the runner would be part of the
call's time. What the judge cannot reach is copied to a shared buffer first.
"""

import ctypes
from collections.abc import Mapping
from typing import Any

import torch

from kernelcup.runner import layout, memory, portable_memory, streams
from kernelcup.runner.driver import cu
from kernelcup.runner.memory import Buffer

HANDLE_BYTES = 64
# Mapping an allocation takes the judge long and keeps it alive. So the judge is asked to in only so
# many calls of a case, and so many in a row.
_EXPORTING_CALLS, _EXPORTING_CALLS_IN_A_ROW = 64, 4
_ATTRIBUTES = (
    cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID,
    cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
)


class Exports:
    """The allocations of this process that the judge may read during one case."""

    def __init__(self, allowed: bool) -> None:
        self._handles: dict[int, str] = {}
        self._calls_left = _EXPORTING_CALLS if allowed else 0
        self._in_a_row = self._known = 0

    def next_call(self) -> None:
        if len(self._handles) > self._known:
            self._calls_left -= 1
            self._in_a_row += 1
        self._known = len(self._handles)

    def find(self, address: int) -> tuple[str, int] | None:
        """The handle of the allocation that holds `address`, and the offset in it."""
        status, values = cu.cuPointerGetAttributes(len(_ATTRIBUTES), _ATTRIBUTES, address)
        if status:
            return None
        identity, base = map(int, values)
        if identity in self._handles:
            self._in_a_row = 0
        elif self._calls_left and self._in_a_row < _EXPORTING_CALLS_IN_A_ROW:
            status, handle = cu.cuIpcGetMemHandle(base)
            if not status:  # Only cudaMalloc's memory has a handle, as torch's does by default.
                self._handles[identity] = ctypes.string_at(handle.getPtr(), HANDLE_BYTES).hex()
        return (self._handles[identity], address - base) if identity in self._handles else None


class Handover:
    """One call's output."""

    def __init__(self, output: Any, portable: bool) -> None:
        """Under the portable timer every stream is idle by now, and the driver is not called."""
        self._portable = portable
        self._parcel = layout.Parcel()
        self.costs_work = False
        """Whether it took a copy on the device."""
        self.pieces: list[layout.Piece] = []
        self._to_copy: list[layout.Load] = []
        with torch._C.DisableTorchFunction():  # A mode could do work as the output is read.
            self.described = layout.describe_output(output, self._place)

    def locate(self, inputs: Mapping[str, Buffer], exports: Exports) -> None:
        self.pieces, self._to_copy = [], []
        for load in self._parcel.loads:
            found = None
            if load.space == "cuda":
                found = _within(inputs.get("cuda"), load)
                if not (found or self._portable):
                    found = exports.find(load.address)
                self.costs_work |= not found
            if not found:
                self._to_copy.append(load)
            source, offset = found or ("output", load.offset)
            self.pieces.append(layout.Piece(load.space, load.size, source, offset))

    def room_needed(self, outputs: Mapping[str, Buffer]) -> dict[str, int] | None:
        """The sizes that the shared buffers must have, unless they do."""
        ends = {load.space: load.offset + load.size for load in self._to_copy}
        if all(space in outputs and end <= outputs[space].size for space, end in ends.items()):
            return None
        return dict.fromkeys(memory.SPACES, 0) | ends

    def copy(self, space: str, outputs: Mapping[str, Buffer]) -> None:
        loads = [load for load in self._to_copy if load.space == space]
        if loads and space == "cuda" and not self._portable:
            streams.join()
        copy = portable_memory.copy if self._portable else memory.copy
        for load in loads:
            copy(space, outputs[space].address + load.offset, load.address, load.size)

    def _place(self, tensor: torch.Tensor) -> layout.Slot:
        if _needs_compacting(tensor):
            self.costs_work = True
            if tensor.is_cuda and not self._portable:
                torch.cuda.set_stream(torch.cuda.default_stream())
                streams.join()
            tensor = tensor.clone()
        return self._parcel.add(tensor)


def _within(buffer: Buffer | None, load: layout.Load) -> tuple[str, int] | None:
    if buffer and 0 <= load.address - buffer.address <= buffer.size - load.size:
        return "input", load.address - buffer.address
    return None


def _needs_compacting(tensor: torch.Tensor) -> bool:
    if tensor.is_conj() or tensor.is_neg():
        return True
    if tensor.is_contiguous():
        return False
    return layout.span(tensor.shape, tensor.stride()) > layout.widest_span(tensor.numel())

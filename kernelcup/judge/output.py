"""Reads what a runner sends. Every byte of it may be hostile."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import torch

from kernelcup.judge.verdict import Failure, forged
from kernelcup.result import Status
from kernelcup.runner import layout
from kernelcup.runner.handover import HANDLE_BYTES
from kernelcup.runner.memory import SPACES, Buffer

_MAX_DIMENSIONS = 16
_MAX_EXTENT = 1 << 40
_HANDLE = re.compile(f"[0-9a-f]{{{2 * HANDLE_BYTES}}}")
_DTYPES = {
    name: dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
    and not (name := str(dtype).removeprefix("torch.")).startswith("q")
}


def parse_reply(message: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(message.decode())
    except (ValueError, RecursionError):
        raise forged("a message that is not JSON") from None
    if not isinstance(reply, dict):
        raise forged("a message that is not an object")
    return reply


def read_pieces(value: Any, spaces: Collection[str]) -> list[layout.Piece]:
    if not isinstance(value, list):
        raise forged("no list of its output's pieces")
    if len(value) > layout.MAX_VALUES:
        raise _too_many_values()
    return [_read_piece(node, spaces) for node in value]


def _read_piece(node: Any, spaces: Collection[str]) -> layout.Piece:
    match node:
        case [str(space), size, str(source), offset] if (
            space in spaces
            and _is_extent(size)
            and size
            and _is_extent(offset)
            and (source in ("input", "output") or (space == "cuda" and _HANDLE.fullmatch(source)))
        ):
            return layout.Piece(space, size, source, offset)
    raise forged("a piece of output in an impossible place")


def read_sizes(value: Any) -> dict[str, int]:
    if not (isinstance(value, dict) and all(_is_extent(value.get(space)) for space in SPACES)):
        raise forged("sizes that are not byte counts")
    return {space: value[space] for space in SPACES if value[space]}


def too_large(max_bytes: int) -> Failure:
    cause = f"the output is larger than the limit of {max_bytes / 1e6:g} MB (--max-output)"
    return Failure(Status.WRONG, cause, survivable=True)


def _too_many_values() -> Failure:
    return Failure(Status.WRONG, f"the output holds over {layout.MAX_VALUES} values")


def _is_extent(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MAX_EXTENT


class OutputReader:
    """Rebuilds an output over the judge's own copy of the first `sizes` bytes of each buffer."""

    def __init__(
        self, buffers: Mapping[str, Buffer], sizes: Mapping[str, int], max_bytes: int
    ) -> None:
        self._buffers = buffers
        self._sizes = sizes
        self._max_bytes = self._bytes_left = max_bytes
        self._values_left = layout.MAX_VALUES
        self._extents: dict[tuple[str, int], int] = {}

    @property
    def tensor_count(self) -> int:
        return len(self._extents)

    def check_no_padding(self) -> None:
        """Time is allowed for copying each byte, and a host could use that of unread ones."""
        for space, size in self._sizes.items():
            if size > sum(extent for (s, _), extent in self._extents.items() if s == space):
                raise forged("more bytes than its output holds")

    def read(self, node: Any, depth: int = 0) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            raise _too_many_values()
        if depth > 2 * layout.MAX_DEPTH:
            raise forged("an output that is nested too deeply")
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"tensor": [str(space), offset, str(dtype), list(shape), list(strides)]}:
                return self._tensor(layout.Slot(space, offset, dtype, shape, strides))
            case {"tuple": list(items)}:
                return tuple(self.read(item, depth + 1) for item in items)
            case {"list": list(items)}:
                return [self.read(item, depth + 1) for item in items]
            case {"dict": [{"list": list()} as keys, {"list": list()} as values]}:
                parts = self.read(keys, depth + 1), self.read(values, depth + 1)
                try:
                    return dict(zip(*parts, strict=True))
                except (TypeError, ValueError):
                    raise forged("a dict that cannot be built") from None
        raise forged("an output of no known form")

    def _tensor(self, slot: layout.Slot) -> torch.Tensor:
        if (
            slot.space not in (SPACES if torch.cuda.is_available() else ("cpu",))
            or slot.dtype not in _DTYPES
            or not len(slot.shape) == len(slot.strides) <= _MAX_DIMENSIONS
            or not all(map(_is_extent, [slot.offset, *slot.shape, *slot.strides]))
            or slot.offset % layout.ALIGNMENT
        ):
            raise forged("a tensor with an impossible layout")
        itemsize = _DTYPES[slot.dtype].itemsize
        size = layout.span(slot.shape, slot.strides) * itemsize
        if size and slot.offset + size > self._sizes.get(slot.space, 0):
            raise forged("a tensor that reaches outside its buffer")
        # With strides of 0 a few bytes could pose as a tensor too large for any checker.
        self._bytes_left -= math.prod(max(extent, 1) for extent in slot.shape) * itemsize
        if self._bytes_left < 0:
            raise too_large(self._max_bytes)
        if size:
            useful = min(size, layout.widest_span(math.prod(slot.shape)) * itemsize)
            self._extents[slot.space, slot.offset] = useful + layout.ALIGNMENT
        return layout.view(slot, self._buffers)

"""How a nest of tensors is laid out in shared buffers, with every stride kept.

An input's structure travels as a pickle, since the runner trusts the judge. An output's travels as
JSON, which `kernelcup.judge.output` checks.
"""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from kernelcup.runner import memory
from kernelcup.runner.memory import Buffer

ALIGNMENT = 512  # As torch's CUDA allocator gives.
MAX_DEPTH = 16
MAX_VALUES = 10_000


class Slot(NamedTuple):
    space: str
    offset: int
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]


class Load(NamedTuple):
    """A tensor's bytes, and their offset in a parcel."""

    space: str
    offset: int
    address: int
    size: int
    tensor: torch.Tensor


class Piece(NamedTuple):
    """Where the judge finds the bytes of one tensor of an output."""

    space: str
    size: int
    source: str
    """A shared buffer, `input` or `output`, or the handle of the runner's allocation, in hex."""
    offset: int


class UnfitOutput(Exception):
    """A return value that is not made of tensors and plain values."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def sizes_of(pieces: Sequence[Piece]) -> dict[str, int]:
    """The bytes that they fill in each space, one after another."""
    sizes: dict[str, int] = {}
    for piece in pieces:
        sizes[piece.space] = sizes.get(piece.space, 0) + aligned(piece.size)
    return sizes


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from a tensor's first to its last, gaps included."""
    elements = 1
    for size, stride in zip(shape, strides, strict=True):
        if not size:
            return 0
        elements += (size - 1) * stride
    return elements


def widest_span(elements: int) -> int:
    """An output with more gaps than this between its elements is made dense before it is sent."""
    return elements + elements // 4 + 4096


def view(slot: Slot, buffers: Mapping[str, Buffer]) -> torch.Tensor:
    """The tensor in a slot. Its storage covers that slot alone."""
    dtype = getattr(torch, slot.dtype)
    size = span(slot.shape, slot.strides) * dtype.itemsize
    if not size:
        return torch.empty(tuple(slot.shape), dtype=dtype, device=slot.space)
    storage = buffers[slot.space].content.untyped_storage()[slot.offset : slot.offset + size]
    return torch.empty(0, dtype=dtype, device=slot.space).set_(storage, 0, slot.shape, slot.strides)


class Parcel:
    """Tensors on their way into shared buffers."""

    def __init__(self) -> None:
        self.sizes = dict.fromkeys(memory.SPACES, 0)
        self.loads: list[Load] = []
        self._slots: dict[int, Slot] = {}

    def add(self, tensor: torch.Tensor) -> Slot:
        if id(tensor) in self._slots:
            return self._slots[id(tensor)]
        space = "cuda" if tensor.is_cuda else "cpu"
        shape, strides = tuple(tensor.shape), tensor.stride()
        offset, size = self.sizes[space], span(shape, strides) * tensor.itemsize
        slot = Slot(space, offset, str(tensor.dtype).removeprefix("torch."), shape, strides)
        if size:
            self.loads.append(Load(space, offset, tensor.data_ptr(), size, tensor))
            self._slots[id(tensor)] = slot
            self.sizes[space] += aligned(size)
        return slot

    def write(self, buffers: Mapping[str, Buffer], copy: memory.Copy = memory.copy) -> None:
        for space, offset, address, size, _ in self.loads:
            copy(space, buffers[space].address + offset, address, size)

    def moved(self, space: str, start: int) -> "Parcel":
        """The same parcel, with the tensors of one space copied to `start`."""
        parcel = Parcel()
        parcel.sizes = self.sizes
        for load in self.loads:
            if load.space == space:
                memory.copy(space, start + load.offset, load.address, load.size)
                load = load._replace(address=start + load.offset)
            parcel.loads.append(load)
        return parcel


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.parcel = Parcel()

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        slot = self.parcel.add(value.resolve_conj().resolve_neg())
        return slot, isinstance(value, torch.nn.Parameter), value.requires_grad


class _Unpacker(pickle.Unpickler):
    buffers: Mapping[str, Buffer]

    def persistent_load(self, reference: Any) -> torch.Tensor:
        slot, is_parameter, requires_grad = reference
        if is_parameter:
            return torch.nn.Parameter(view(slot, self.buffers), requires_grad)
        return view(slot, self.buffers).requires_grad_(requires_grad)


def pack_input(data: Any) -> tuple[bytes, Parcel]:
    structure = io.BytesIO()
    packer = _Packer(structure)
    packer.dump(data)
    return structure.getvalue(), packer.parcel


def unpack_input(structure: bytes, buffers: Mapping[str, Buffer]) -> Any:
    unpacker = _Unpacker(io.BytesIO(structure))
    unpacker.buffers = buffers
    return unpacker.load()


def describe_output(value: Any, place: Callable[[torch.Tensor], Slot], depth: int = 0) -> Any:
    """The JSON form of a return value; `place` gives each tensor its slot.

    Containers are read through their base class, so that no code of the submission runs here,
    after its turn.
    """
    kind = type(value)
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        if value.layout is not torch.strided or value.is_nested or value.is_meta:
            raise UnfitOutput("a tensor that is sparse, nested or on the meta device")
        return {"tensor": place(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if depth == MAX_DEPTH:
        raise UnfitOutput(f"containers nested more than {MAX_DEPTH} deep")
    if issubclass(kind, tuple):
        return {"tuple": [describe_output(v, place, depth + 1) for v in tuple.__iter__(value)]}
    if issubclass(kind, list):
        return {"list": [describe_output(v, place, depth + 1) for v in list.__iter__(value)]}
    if issubclass(kind, dict):
        keys, values = list(dict.keys(value)), list(dict.values(value))
        return {"dict": [describe_output(part, place, depth + 1) for part in (keys, values)]}
    if issubclass(kind, torch.Tensor):
        raise UnfitOutput(f"a {kind.__name__}, a subclass of Tensor that could compute lazily")
    raise UnfitOutput(f"a {kind.__name__}, where only tensors and plain values can be checked")

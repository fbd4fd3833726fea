"""Records the launches of a solve once for each shape, and replays them with little host work.

For small matrices, planning the launches takes the host longer than the GPU takes to run them. A
CUDA graph would cure that too, but capturing one breaks other threads' calls, and it keeps its
scratch memory. A replay makes ordinary launches, on memory that it allocates anew.

A recorded function may allocate and take views. It must do all else through this module.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from kernelcup.kernels import jit, tensor_map

# A replay frees no scratch until it ends, and a large solve's first kernel outlasts the planning.
_LARGEST_BYTES, _LARGEST_ORDER = 24 << 20, 512
_MAX_RECORDINGS = 256

Phases = Callable[..., tuple[Tensor, ...]]
Slots = dict[Hashable, Any]  # a replay's tensors and tensor maps, under their recorded addresses


class _Recording:
    def __init__(self, a: Tensor) -> None:
        self.steps: list[Callable[[Slots], object]] = []
        self.fork: int | None = None  # the first step that involves a side stream
        self.caller: torch.cuda.Stream | None = None
        self._input = a.data_ptr()
        self._seen: Slots = {self._input: a}  # While these live, no address is used twice.

    def finish(self, outputs: tuple[Tensor, ...]) -> None:
        self._outputs = [self.view(output) for output in outputs]
        self._seen.clear()

    def replay(self, a: Tensor) -> tuple[Tensor, ...]:
        slots: Slots = {self._input: a}
        for step in self.steps:
            step(slots)
        return tuple(output(slots) for output in self._outputs)

    def launch(self, kernel: jit.Kernel, *args: Any, **options: Any) -> None:
        kernel.launch(*args, **options)
        keys = [self._address(x) if isinstance(x, Tensor) else x for x in args]
        places = [i for i, x in enumerate(args) if isinstance(x, Tensor | bytes)]

        def step(slots: Slots) -> None:
            given = keys.copy()
            for i in places:
                given[i] = slots[keys[i]]
            kernel.launch(*given, **options)

        self.steps.append(step)

    def view(self, tensor: Tensor) -> Callable[[Slots], Tensor]:
        """Makes this tensor's counterpart in a replay."""
        start, dtype = self._storage(tensor), tensor.dtype
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        return lambda slots: slots[start].view(dtype).as_strided(*layout)

    def define(self, key: Hashable, make: Callable[[Slots], object]) -> None:
        if key not in self._seen:
            self._seen[key] = None
            self.steps.append(lambda slots: slots.__setitem__(key, make(slots)))

    def _address(self, tensor: Tensor) -> int:
        if (address := tensor.data_ptr()) not in self._seen:
            start = self._storage(tensor)
            self.define(address, lambda slots: slots[start][address - start :])
        return address

    def _storage(self, tensor: Tensor) -> int:
        storage, device = tensor.untyped_storage(), tensor.device
        start, size = storage.data_ptr(), storage.nbytes()
        if start not in self._seen:
            self._seen[start] = storage

            def allocate(slots: Slots) -> None:
                slots[start] = torch.empty(size, dtype=torch.uint8, device=device)

            # As late as can be, so that the GPU starts early. But memory that is allocated after a
            # fork may still be in use by work that the side stream has not waited for.
            self.steps.insert(len(self.steps) if self.fork is None else self.fork, allocate)
        return start


class _RecordedKernel:
    def __init__(self, recording: _Recording, kernel: jit.Kernel) -> None:
        self.launch = functools.partial(recording.launch, kernel)


_active: ContextVar[_Recording | None] = ContextVar("recording", default=None)
_recordings: dict[Hashable, _Recording] = {}


def suits(a: Tensor) -> bool:
    """Whether `replayed` records this input's launches."""
    return a.nbytes <= _LARGEST_BYTES and a.shape[-1] <= _LARGEST_ORDER


def replayed(phases: Phases, a: Tensor, *options: Hashable) -> tuple[Tensor, ...]:
    """`phases(a, *options)`, whose launches depend on nothing of contiguous `a` but its shape."""
    if not suits(a):
        return phases(a, *options)
    device = a.get_device()
    stream = torch._C._cuda_getCurrentRawStream(device) if a.is_cuda else None
    key = (phases, options, a.shape, device, stream, jit.current_gpu())
    if recording := _recordings.get(key):
        try:
            return recording.replay(a)
        except BaseException:
            if recording.caller:  # It may have stopped on the side stream.
                torch.cuda.set_stream(recording.caller)
            raise
    token = _active.set(recording := _Recording(a))
    try:
        outputs = phases(a, *options)
    finally:
        _active.reset(token)
    recording.finish(outputs)
    if len(_recordings) >= _MAX_RECORDINGS:
        _recordings.clear()
    _recordings[key] = recording
    return outputs


def load(path: Path, name: str, **defines: int) -> jit.Kernel:
    """As `jit.load`."""
    kernel, recording = jit.load(path, name, **defines), _active.get()
    return cast(jit.Kernel, _RecordedKernel(recording, kernel)) if recording else kernel


def describe(tensor: Tensor, box: tuple[int, ...]) -> bytes:
    """As `tensor_map.describe`."""
    described = tensor_map.describe(tensor, box)
    if recording := _active.get():
        view = recording.view(tensor)
        recording.define(described, lambda slots: tensor_map.describe(view(slots), box))
    return described


def zero(tensor: Tensor) -> Tensor:
    if recording := _active.get():
        view = recording.view(tensor)
        recording.steps.append(lambda slots: view(slots).zero_())
    return tensor.zero_()


class SideStream:
    """A stream beside the current one. With None for `stream`, its work stays on that one."""

    def __init__(self, stream: torch.cuda.Stream | None) -> None:
        self._stream = stream
        if stream:
            self._caller = torch.cuda.current_stream()
            self._forked, self._joined = torch.cuda.Event(), torch.cuda.Event()

    def fork(self) -> None:
        """Holds this stream until the caller's work so far is done."""
        if self._stream:
            self._do(self._forked.record, self._caller)
            self._do(self._forked.wait, self._stream)

    def join(self) -> None:
        """Holds the caller's stream until this one's work so far is done."""
        if self._stream:
            self._do(self._joined.record, self._stream)
            self._do(self._joined.wait, self._caller)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        if not self._stream:
            yield
            return
        self._do(torch.cuda.set_stream, self._stream)
        try:
            yield
        finally:
            self._do(torch.cuda.set_stream, self._caller)

    def _do(self, call: Callable[[Any], None], stream: torch.cuda.Stream) -> None:
        call(stream)
        if recording := _active.get():
            if recording.fork is None:
                recording.fork, recording.caller = len(recording.steps), self._caller
            recording.steps.append(lambda slots: call(stream))

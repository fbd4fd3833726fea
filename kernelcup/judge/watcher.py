"""The default timer's instruments: the kernel that reads the GPU's timer, in two contexts.

One context writes the input and flushes L2, and torch's takes the GPU back after the turn. A
context that had the GPU just before would be restored from L2, unless the runner's kernels had
evicted it, and would charge those 3 µs more. This one is always restored from memory.
"""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelcup.judge.instruments import Instruments, flush_bytes
from kernelcup.runner import memory
from kernelcup.runner.driver import DEFAULT_STREAM, checked, cu
from kernelcup.runner.layout import Parcel

# The flush pulls the SM's clock down for a moment, and the clock is measured next.
_SETTLING_S = 50e-6
_MAX_WATCHES = 2
_U32, _U64 = ctypes.c_uint32, ctypes.c_uint64
_TYPES = _U64, _U64, _U32, _U64, _U64, _U64, _U32
_STAMPS = "first_ns", "last_ns", "jumps_ns", "tail_ns", "tail_cycle", "last_cycle"


class Watch(ctypes.Structure):
    """What one launch of watch.ptx saw."""

    _fields_ = tuple((name, _U64) for name in _STAMPS)

    @property
    def length_ns(self) -> int:
        return int(self.last_ns - self.first_ns)

    @property
    def sm_hz(self) -> float | None:
        """During the tail. After a jump the thread may be on another SM, with another counter."""
        if self.jumps_ns:
            return None
        return float(1e9 * (self.last_cycle - self.tail_cycle) / (self.last_ns - self.tail_ns))


class Context:
    """The CUDA context that is current now; `with` makes it so again. Watches go on `stream`, and
    the judge's other work runs beside them, on the default stream."""

    def __init__(self) -> None:
        self._handle = checked(cu.cuCtxGetCurrent())
        self.stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        code = Path(__file__).with_name("watch.ptx").read_bytes() + b"\0"
        self._kernel = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(code)), b"watch"))
        self._flag = int(checked(cu.cuMemAlloc(8)))  # And a spare counter.
        checked(cu.cuMemsetD32(self._flag, 0, 2))
        checked(cu.cuCtxSynchronize())
        watches = Watch * _MAX_WATCHES
        self._watches = watches.from_address(checked(cu.cuMemAllocHost(ctypes.sizeof(watches))))
        self._launches = self._stops = 0

    def __enter__(self) -> None:
        checked(cu.cuCtxPushCurrent(self._handle))

    def __exit__(self, *_: Any) -> None:
        cu.cuCtxPopCurrent()

    def watch(
        self,
        limit_s: float,
        tail_s: float = 0.0,
        counter: tuple[int, int] | None = None,
        stream: Any = None,
    ) -> Watch:
        """Queues a watch that lasts until the next `stop` has had its effect.

        The limit frees a driver call that waits for the whole context. `counter` is an address,
        and the value that it gets as the tail begins.
        """
        self._launches += 1
        watch: Watch = self._watches[self._launches % _MAX_WATCHES]
        watch.first_ns = 0
        values = ctypes.addressof(watch), self._flag, self._stops + 1
        counter = counter or (self._flag + 4, 0)
        arguments = (*values, int(limit_s * 1e9), int(tail_s * 1e9), *counter), _TYPES
        stream = self.stream if stream is None else stream
        checked(cu.cuLaunchKernel(self._kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0))
        return watch

    def wait_for(self, watch: Watch, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Returns once it has begun."""
        polls = 0
        while not watch.first_ns:
            meanwhile()
            polls += 1
            if not polls % 100_000:  # After a fault it never will.
                status = cu.cuStreamQuery(self.stream)
                if status[0] != cu.CUresult.CUDA_ERROR_NOT_READY:
                    checked(status)

    def stop(self) -> None:
        """Takes effect after what the default stream holds."""
        self._stops += 1
        checked(cu.cuStreamWriteValue32(DEFAULT_STREAM, self._flag, self._stops, 0))

    def hold_up(self, other: "Context") -> None:
        """Later watches of `other` wait for those that are queued here."""
        checked(cu.cuEventRecord(self._event, self.stream))
        with other:
            checked(cu.cuStreamWaitEvent(other.stream, self._event, 0))


class Watcher(Instruments):
    def __init__(self) -> None:
        super().__init__()
        self.writer, self.collector, self._flush = _contexts()
        self._staging: list[memory.Buffer] = []
        weakref.finalize(self, memory.detach_all, self._staging)

    def stage(self, parcel: Parcel) -> Parcel:
        """Moves its tensors on the GPU to memory that belongs to no context. For a copy from
        torch's memory, the driver would switch to torch's context."""
        size = parcel.sizes["cuda"]
        if not size:
            return parcel
        if not self._staging or self._staging[0].size < size:
            memory.detach_all(self._staging)
            descriptor, size = memory.allocate("cuda", size)
            try:
                self._staging.append(memory.attach("cuda", descriptor, size))
            finally:
                os.close(descriptor)
        return parcel.moved("cuda", self._staging[0].address)

    def flush(self) -> None:
        """In the writer's context."""
        checked(self._flush())
        self.writer.watch(limit_s=0, tail_s=_SETTLING_S, stream=DEFAULT_STREAM)


@functools.cache
def _contexts() -> tuple[Context, Context, Callable[[], Any]]:
    collector, size = Context(), flush_bytes()
    no_parameters = [None] if cu.CUDA_VERSION >= 13000 else []
    checked(cu.cuCtxCreate(*no_parameters, 0, checked(cu.cuCtxGetDevice())))
    try:
        flushed = checked(cu.cuMemAlloc(size))
        flush = functools.partial(cu.cuMemsetD32Async, flushed, 0, size // 4, DEFAULT_STREAM)
        checked(flush())  # Loading a kernel can wait for the GPU, so not during a call.
        return Context(), collector, flush
    finally:
        cu.cuCtxPopCurrent()

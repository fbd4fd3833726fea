"""The default timer's instruments: the kernel that reads the GPU's timer, and a pause."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernelcup.judge.instruments import Instruments
from kernelcup.runner.driver import DEFAULT_STREAM, checked, cu

# Long enough for the GPU to begin a context switch, and far shorter than the switch.
_PAUSE_S = 40e-6
_MAX_PAUSE_BYTES = 4 << 20
_MAX_WATCHES = 4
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


class Watcher(Instruments):
    """Watches and pauses go on `stream`; the judge's other work runs beside them, on the default
    stream."""

    def __init__(self) -> None:
        super().__init__()
        self._flag = torch.zeros(2, dtype=torch.int32, device="cuda")  # And a spare counter.
        self._stops = 0
        self._pinned = torch.zeros(_MAX_PAUSE_BYTES + 4096, dtype=torch.uint8).pin_memory()
        self._watches = (Watch * _MAX_WATCHES).from_address(
            self._pinned.data_ptr() + _MAX_PAUSE_BYTES
        )
        self._launches = 0
        self.stream, self._kernel = _stream_and_kernel()
        copy_s = self._event_time_s(lambda: self._copy_out(_MAX_PAUSE_BYTES, DEFAULT_STREAM))
        self._pause_bytes = int(_MAX_PAUSE_BYTES * min(_PAUSE_S / copy_s, 1)) & -4096

    def watch(
        self, stop: int, limit_s: float, tail_s: float = 0.0, counter: tuple[int, int] | None = None
    ) -> Watch:
        """Queues a watch that lasts until the `stop`th call of `stop` from now has had its effect.

        The limit frees a driver call that waits for the whole context. `counter` is an address,
        and the value that it gets as the tail begins.
        """
        self._launches += 1
        watch = self._watches[self._launches % _MAX_WATCHES]
        watch.first_ns = 0
        values = ctypes.addressof(watch), self._flag.data_ptr(), self._stops + stop
        counter = counter or (self._flag.data_ptr() + 4, 0)
        arguments = (*values, int(limit_s * 1e9), int(tail_s * 1e9), *counter), _TYPES
        checked(cu.cuLaunchKernel(self._kernel, 1, 1, 1, 1, 1, 1, 0, self.stream, arguments, 0))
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
        checked(cu.cuStreamWriteValue32(DEFAULT_STREAM, self._flag.data_ptr(), self._stops, 0))

    def pause(self) -> None:
        """A copy to the host: it holds up the stream, and leaves the SMs to whoever wants them."""
        self._copy_out(self._pause_bytes, self.stream)

    def _copy_out(self, size: int, stream: Any) -> None:
        target, source = self._pinned.data_ptr(), self._flushed.data_ptr()
        checked(cu.cuMemcpyDtoHAsync(target, source, size, stream))


@functools.cache
def _stream_and_kernel() -> tuple[Any, Any]:
    stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    module = checked(
        cu.cuModuleLoadData(Path(__file__).with_name("watch.ptx").read_bytes() + b"\0")
    )
    return stream, checked(cu.cuModuleGetFunction(module, b"watch"))

"""Calls a kernel again and again inside its runner, each time as the judge would call it.

Every call finds its input restored at the same address, the L2 flushed and the host a little ahead
of the GPU. That spares the making and checking of an input, which cost far more than most calls.
The times are the runner's own and nothing audits them, so they advise an author and never rank.
"""

import functools
import gc
import time
from collections.abc import Callable
from typing import Any

import torch

from kernelcup.runner import layout
from kernelcup.runner.memory import Buffer
from kernelcup.tools import clock

Kernel = Callable[[Any], Any]

# The host's head start under the judge, in the GPU's cycles.
_LEAD_CYCLES = 240_000
# The first call compiles; many entries capture a graph or settle on a plan in the second.
_WARM_UP_CALLS = 2
_MIN_TIMED_CALLS = 3


class Replay:
    def __init__(self, kernel: Kernel, data: Any) -> None:
        self._kernel = kernel
        self._structure, self._parcel = layout.pack_input(data)
        self._buffers = {
            space: Buffer.over(torch.empty(size, dtype=torch.uint8, device=space))
            for space, size in self._parcel.sizes.items()
            if size
        }
        self.output: Any = None
        """Of the last call."""

    def warm_up(self) -> None:
        for _ in range(_WARM_UP_CALLS):
            self.call()

    def times(self, calls: int, budget_s: float) -> list[float]:
        """Up to `calls` of them, and fewer once they have taken `budget_s` of wall time."""
        start, stop, read = _clock()
        deadline, seconds = time.monotonic() + budget_s, list[float]()
        while len(seconds) < (calls if time.monotonic() < deadline else _MIN_TIMED_CALLS):
            self.call(start, stop)
            seconds.append(read())
        return seconds

    def call(
        self,
        before: Callable[[], object] = lambda: None,
        after: Callable[[], object] = lambda: None,
    ) -> None:
        self.output = None
        self._parcel.write(self._buffers)
        data = layout.unpack_input(self._structure, self._buffers)
        collecting = gc.isenabled()
        gc.disable()
        try:
            if on_gpu():
                _flush_buffer().zero_()
                torch.cuda.synchronize()
                torch.cuda._sleep(_LEAD_CYCLES)
            before()
            self.output = self._kernel(data)
            after()
        finally:
            if collecting:
                gc.enable()
        if on_gpu():
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.default_stream())


@functools.cache
def on_gpu() -> bool:
    return torch.cuda.is_available()


@functools.cache
def _clock() -> clock.Clock:
    return clock.cuda_clock() if on_gpu() else clock.cpu_clock()


@functools.cache
def _flush_buffer() -> torch.Tensor:
    size = 4 * torch.cuda.get_device_properties(0).L2_cache_size
    return torch.empty(size // 4, dtype=torch.int32, device="cuda")

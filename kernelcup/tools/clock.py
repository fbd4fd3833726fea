"""The runner's clock. It makes a claim, which the judge audits with a clock of its own.

What a clock needs is bound in its closure before the submission is imported, so that replacing
functions in `time`, `torch`, `cuda.bindings` or this package changes nothing.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from kernelcup.runner import driver
from kernelcup.runner.driver import cu

WAKE_CYCLES = 1000


class Clock(NamedTuple):
    start: Callable[[], None]
    stop: Callable[[], None]
    """Does not wait for the device. Stopping again moves the end."""
    read: Callable[[], float]
    """Waits, and gives the seconds from start to stop."""


def cpu_clock() -> Clock:
    now = time.perf_counter_ns
    started = stopped = 0

    def start() -> None:
        nonlocal started
        started = now()

    def stop() -> None:
        nonlocal stopped
        stopped = now()

    return Clock(start, stop, lambda: (stopped - started) * 1e-9)


def cuda_clock() -> Clock:
    """Its events span the whole context, so work on any stream, or in a graph, counts."""
    checked, stream, wake = driver.checked, driver.DEFAULT_STREAM, torch._C._cuda_sleep
    record, synchronize, elapsed_ms = cu.cuEventRecord, cu.cuEventSynchronize, cu.cuEventElapsedTime
    context_waits, context_records = cu.cuCtxWaitEvent, cu.cuCtxRecordEvent
    stream_waits = cu.cuStreamWaitEvent
    context = checked(cu.cuCtxGetCurrent())
    started, stopped = (checked(cu.cuEventCreate(0)) for _ in range(2))
    all_done = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    wake_cycles = WAKE_CYCLES

    def start() -> None:
        # The GPU was last in the judge's context. This kernel takes the wait for the switch.
        wake(wake_cycles)
        checked(record(started, stream))
        checked(context_waits(context, started))

    def stop() -> None:
        # Timing `all_done` itself would add up to 7 µs.
        checked(context_records(context, all_done))
        checked(stream_waits(stream, all_done, 0))
        checked(record(stopped, stream))

    def read() -> float:
        checked(synchronize(stopped))
        return 1e-3 * checked(elapsed_ms(started, stopped))

    return Clock(start, stop, read)

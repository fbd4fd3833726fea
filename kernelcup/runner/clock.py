"""The runner's clock. It makes a claim, which the judge audits with a clock of its own.

What a timer needs is bound in its closure before the submission is imported, so that replacing
functions in `time`, `torch`, `cuda.bindings` or this package changes nothing.
"""

import time
from collections.abc import Callable
from typing import Any

import torch

from kernelcup.runner import driver
from kernelcup.runner.driver import cu

Timer = Callable[[Callable[[Any], Any], Any], tuple[Any, float]]
"""Calls a function on its argument, and returns the result and the seconds that it took."""

_WAKE_CYCLES = 1000


def cpu_timer() -> Timer:
    now = time.perf_counter_ns

    def timed(function: Callable[[Any], Any], argument: Any) -> tuple[Any, float]:
        start = now()
        result = function(argument)
        return result, (now() - start) * 1e-9

    return timed


def cuda_timer() -> Timer:
    """Its events span the whole context, so work on any stream, or in a graph, counts."""
    checked, stream, wake = driver.checked, driver.DEFAULT_STREAM, torch._C._cuda_sleep
    record, synchronize, elapsed_ms = cu.cuEventRecord, cu.cuEventSynchronize, cu.cuEventElapsedTime
    context_waits, context_records = cu.cuCtxWaitEvent, cu.cuCtxRecordEvent
    stream_waits = cu.cuStreamWaitEvent
    context = checked(cu.cuCtxGetCurrent())
    start, end = checked(cu.cuEventCreate(0)), checked(cu.cuEventCreate(0))
    all_done = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    wake_cycles = _WAKE_CYCLES

    def timed(function: Callable[[Any], Any], argument: Any) -> tuple[Any, float]:
        # The GPU was last in the judge's context. This kernel takes the wait for the switch, and
        # meanwhile the host queues the call's first launches, as it does behind do_bench's flush.
        wake(wake_cycles)
        checked(record(start, stream))
        checked(context_waits(context, start))
        result = function(argument)
        # Timing `all_done` itself would add up to 7 µs.
        checked(context_records(context, all_done))
        checked(stream_waits(stream, all_done, 0))
        checked(record(end, stream))
        checked(synchronize(end))
        return result, checked(elapsed_ms(start, end)) * 1e-3

    return timed

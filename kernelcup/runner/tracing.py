"""Records a kernel's calls with torch's profiler."""

import contextlib
import functools
import json
import tempfile
from pathlib import Path
from typing import Any

import torch

from kernelcup import records
from kernelcup.runner import timeline
from kernelcup.runner.timeline import Event, Timeline
from kernelcup.runner.wrappers import Kernel

SETTLING_CALLS, TRACED_CALLS = 2, 5
"""The profiler does its own setting up in the first calls that it sees."""
_HEAD_START_CYCLES = 240_000  # What the host has on the GPU in a timed call.


class Traced:
    def __init__(self, kernel: Kernel, launch_s: float, file: str = "") -> None:
        """`launch_s` is what the judge reads for an empty kernel.

        With a `file`, the last call goes there with the host's operators too. They slow the
        launches, so a timeline is taken without them.
        """
        self._kernel, self._launch_s, self._file, self._calls = kernel, launch_s, file, 0
        self._on_gpu = torch.cuda.is_available()
        self._with_host = bool(file) or not self._on_gpu
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CUDA] * self._on_gpu + [kinds.CPU] * self._with_host
        self._profiler = torch.profiler.profile(activities=activities)
        self._profiler.start()

    def __call__(self, data: Any) -> Any:
        """Starts with L2 cold, and leaves the marks that `timeline.split` looks for."""
        self._calls += 1
        span = torch.profiler.record_function(timeline.CALL) if self._with_host else None
        if self._on_gpu:
            _flush_buffer().zero_()
            torch.cuda.synchronize()
            torch.cuda._sleep(_HEAD_START_CYCLES)
        with span or contextlib.nullcontext():
            output = self._kernel(data)
        if self._on_gpu:
            torch.cuda._sleep(0)
            torch.cuda.synchronize()
            torch.cuda._sleep(0)
        return output

    def findings(self) -> Any:
        if not self._file:
            return records.to_json(self.median_call().beyond(_least_call(), self._launch_s))
        events = self._events()
        since = max(event["ts"] for event in events if timeline.is_call(event))
        kept = [event for event in events if event.get("ph") == "M" or event["ts"] >= since]
        Path(self._file).write_text(json.dumps(kept))
        return None

    def median_call(self) -> Timeline:
        calls = timeline.split(self._events(), self._calls, self._on_gpu)[SETTLING_CALLS:]
        return sorted(calls, key=lambda call: call.total_s)[len(calls) // 2]

    def _events(self) -> list[Event]:
        self._profiler.stop()
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            self._profiler.export_chrome_trace(file.name)
            return json.loads(Path(file.name).read_bytes())["traceEvents"]


@functools.cache
def _flush_buffer() -> torch.Tensor:
    size = 4 * torch.cuda.get_device_properties(0).L2_cache_size
    return torch.empty(size // 4, dtype=torch.int32, device="cuda")


@functools.cache
def _least_call() -> Timeline:
    cell = torch.empty(1, device="cuda" if torch.cuda.is_available() else "cpu")
    least = Traced(lambda data: cell.zero_(), 0)
    for _ in range(SETTLING_CALLS + TRACED_CALLS):
        least(())
    return least.median_call()

"""Adds up the events of profiled calls."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]
"""Of a Chrome trace, whose times are in microseconds."""

CALL = "custom_kernel"
_GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
_LONGEST_GAPS = 5


@dataclass(frozen=True)
class Kernel:
    name: str
    time_s: float
    launches: int


@dataclass(frozen=True)
class Gap:
    time_s: float
    after: str
    before: str


@dataclass(frozen=True)
class Timeline:
    kernels: tuple[Kernel, ...] = ()
    """The longest first. On the CPU they are torch's outermost operators."""
    busy_s: float = 0.0
    """With anything running; less than the kernels' sum where they overlap."""
    idle_s: float = 0.0
    """Between the first kernel's start and the last one's end."""
    longest_gaps: tuple[Gap, ...] = ()
    host_before_s: float = 0.0
    """How long the device waited for the first launch."""
    host_after_s: float = 0.0
    """From the last kernel's end until the call returned, if that was later."""
    launch_s: float = 0.0
    """What the clock reads for the least kernel, beyond that kernel's own time."""

    @property
    def total_s(self) -> float:
        return self.launch_s + self.host_before_s + self.busy_s + self.idle_s + self.host_after_s

    def beyond(self, floor: "Timeline", floor_s: float) -> "Timeline":
        """`floor` is the trace of the least call, which takes `floor_s` with no profiler.

        Its waits are those of the trace's own marks, which the clock's cost stands in for.
        """
        return dataclasses.replace(
            self,
            host_before_s=max(self.host_before_s - floor.host_before_s, 0.0),
            host_after_s=max(self.host_after_s - floor.host_after_s, 0.0),
            launch_s=max(floor_s - floor.busy_s, 0.0),
        )


def is_call(event: Event) -> bool:
    return event.get("cat") == "user_annotation" and event["name"] == CALL


def split(events: Sequence[Event], count: int, on_gpu: bool) -> list[Timeline]:
    """The timelines of so many calls.

    On the CPU a call is an annotation. On a GPU it has three spinning kernels for marks: one that
    ends as the clock would start, one launched at the return, and one after all work is done.
    """
    work = [event for event in events if event.get("cat") in (_GPU_WORK if on_gpu else ("cpu_op",))]
    work.sort(key=lambda event: (event["ts"], -event["dur"]))
    if not on_gpu:
        spans = [(call["ts"], call["ts"] + call["dur"]) for call in filter(is_call, events)]
        return [_summarise([e for e in work if a <= e["ts"] < b], a, b, on_gpu) for a, b in spans]
    spins = [index for index, event in enumerate(work) if "spin_kernel" in event["name"]]
    each, left_over = divmod(len(spins), count)  # More than three if the call spins too.
    if left_over or each < 3:
        raise RuntimeError("the profiler lost kernels; is another one, such as DCGM, attached?")
    timelines = []
    for first in range(0, len(spins), each):
        lead, *_, returned, done = spins[first : first + each]
        own = work[lead + 1 : returned] + work[returned + 1 : done]
        started = work[lead]["ts"] + work[lead]["dur"]
        timelines.append(_summarise(own, started, work[returned]["ts"], on_gpu))
    return timelines


def _summarise(work: Sequence[Event], started: float, returned: float, on_gpu: bool) -> Timeline:
    durations: dict[str, list[float]] = {}
    gaps, busy_us, last_name = [], 0.0, ""
    first = reached = work[0]["ts"] if work else started
    for event in work:
        name, start, end = short_name(event["name"]), event["ts"], event["ts"] + event["dur"]
        if on_gpu or start >= reached:
            durations.setdefault(name, []).append(event["dur"] * 1e-6)
        if start > reached:
            gaps.append(Gap((start - reached) * 1e-6, last_name, name))
        if end > reached:
            busy_us += end - max(start, reached)
            reached, last_name = end, name
    kernels = [Kernel(name, sum(times), len(times)) for name, times in durations.items()]
    return Timeline(
        kernels=tuple(sorted(kernels, key=lambda kernel: -kernel.time_s)),
        busy_s=busy_us * 1e-6,
        idle_s=sum(gap.time_s for gap in gaps),
        longest_gaps=tuple(sorted(gaps, key=lambda gap: -gap.time_s)[:_LONGEST_GAPS]),
        host_before_s=max(first - started, 0) * 1e-6,
        host_after_s=max(returned - reached, 0) * 1e-6,
    )


def short_name(name: str) -> str:
    """A C++ signature without its return type, its parameters and the namespaces of torch."""
    name = re.sub(r"^void |\(anonymous namespace\)::|\bat::(native::)?", "", name)
    return re.sub(r"(?<=[\w>])\((?:[^()]|\([^()]*\))*\)$", "", name)[:300]

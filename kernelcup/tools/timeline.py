"""Adds up the events of one profiled call."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# A spinning kernel ahead of the call gives the host the head start that it has under the judge.
LEAD_CYCLES = 200_000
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

    @property
    def span_s(self) -> float:
        return self.busy_s + self.idle_s


def summarise(events: Sequence[dict[str, Any]], on_gpu: bool) -> Timeline:
    """Takes the events of a Chrome trace, whose times are in microseconds."""
    work = [event for event in events if event.get("cat") in (_GPU_WORK if on_gpu else ("cpu_op",))]
    work.sort(key=lambda event: (event["ts"], -event["dur"]))
    if lead := next((event for event in work if "spin_kernel" in event["name"]), None):
        work.remove(lead)
    durations: dict[str, list[float]] = {}
    gaps, busy_us, last_name = [], 0.0, ""
    reached = work[0]["ts"] if work else 0.0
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
    )


def short_name(name: str) -> str:
    """A C++ signature without its return type, its parameters and the namespaces of torch."""
    name = re.sub(r"^void |\(anonymous namespace\)::|\bat::(native::)?", "", name)
    return re.sub(r"(?<=[\w>])\((?:[^()]|\([^()]*\))*\)$", "", name)[:300]

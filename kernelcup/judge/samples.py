"""A case's timed calls, and the rules that apply to them together."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelcup.judge.verdict import Failure
from kernelcup.result import Device, Status

# A host or the GPU's scheduler may stall, on this share of the calls.
_STALLED_SHARE = 0.1


@dataclass(frozen=True)
class Sample:
    time_s: float
    slack_s: float
    late_s: float = 0.0
    """Time in which no kernel ran, but the call was held up: a host was slow to queue it or to
    hand its output over, or the GPU made two more switches."""
    throttled: bool = False
    """The card's clock was low before the call began."""


def charged_times(samples: Sequence[Sample]) -> list[float]:
    """Lateness counts, as a host could be computing meanwhile, but for a few stalls.

    A call that is excused counts as at least the median, so a stall never makes a time shorter.
    """
    median_s = statistics.median(sample.time_s for sample in samples)
    stalls = [index for index, sample in enumerate(samples) if sample.late_s]
    stalls.sort(key=lambda index: -samples[index].late_s)
    excused = set(stalls[: math.ceil(_STALLED_SHARE * len(samples))])
    return [
        max(sample.time_s, median_s) if index in excused else sample.time_s + sample.late_s
        for index, sample in enumerate(samples)
    ]


def reject_if_impossible(time_s: float, bytes_moved: int, device: Device, l2_bytes: int) -> None:
    """No call is faster than its memory traffic. Up to an L2 of it need not have reached DRAM."""
    if device.peak_bytes_per_s is None:
        return
    least_s = (bytes_moved - l2_bytes) / device.peak_bytes_per_s
    if time_s < least_s:
        raise Failure(
            Status.REJECTED,
            f"{_micro(time_s)} a call is impossible: moving the case's {bytes_moved / 1e6:.0f} MB "
            f"at this device's peak bandwidth takes {_micro(least_s)}",
        )


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} µs"

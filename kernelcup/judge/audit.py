"""Holds the runner's claimed times against the judge's own clock.

The judge's clock covers a whole call: writing the input, the runner's turn and copying the output.
What that takes at the least is measured before the submission is imported. What is left over once
it and the claim are taken away is unexplained: noise, or work that the claim leaves out.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelcup.judge.verdict import Failure
from kernelcup.result import Device, Status

# The unexplained time that is put down to noise: so many seconds, plus a share of the claim.
_TOLERANCE_S = {"cuda": 32e-6, "cpu": 3e-3}
TOLERANCE_SHARE = 0.05
# The host's speed drifts by this much for seconds on end, which is no ground for an accusation.
_DRIFT_S = 75e-6


@dataclass(frozen=True)
class Sample:
    claimed_s: float
    unexplained_s: float
    unguarded_s: float = 0.0
    """Time that was put down to the protocol, but that a rewritten runner could work in."""


@dataclass(frozen=True)
class Audit:
    samples: Sequence[Sample]
    device_type: str

    @property
    def claimed_s(self) -> float:
        return statistics.fmean(sample.claimed_s for sample in self.samples)

    @property
    def unexplained_s(self) -> float:
        # The mean, like the time itself: a median would miss a lie told on 49 calls in 100.
        return statistics.fmean(sample.unexplained_s for sample in self.samples)

    @property
    def tolerance_s(self) -> float:
        return _TOLERANCE_S[self.device_type] + TOLERANCE_SHARE * self.claimed_s

    @property
    def slack_s(self) -> float:
        return self.tolerance_s + statistics.fmean(sample.unguarded_s for sample in self.samples)

    @property
    def agrees(self) -> bool:
        return self.unexplained_s <= self.tolerance_s

    def reject_if_systematic(self, noise_s: float) -> None:
        """Noise comes and goes. A gap on nine calls in ten, on a machine that is quiet, does not.

        `noise_s` is measured with the submission loaded, which can therefore inflate it. That only
        turns a rejection into `charged_samples`, which denies it the gain just the same.
        """
        gaps = sorted(sample.unexplained_s for sample in self.samples)
        if gaps[len(gaps) // 10] > self.tolerance_s + _DRIFT_S + 2 * max(noise_s, 0):
            raise Failure(
                Status.REJECTED,
                f"the runner's clock claims {_micro(self.claimed_s)} a call, but the judge's saw "
                f"{_micro(self.claimed_s + self.unexplained_s)}, and they may differ by "
                f"{_micro(self.tolerance_s)}: the clock was changed, or work ran outside the call",
            )

    def charged_samples(self) -> list[float]:
        """The claims, raised where the judge saw more, until they are within the tolerance."""
        owed_s = self.unexplained_s - self.tolerance_s
        if owed_s <= 0:
            return [sample.claimed_s for sample in self.samples]
        gaps = [max(sample.unexplained_s, 0) for sample in self.samples]
        share = owed_s / statistics.fmean(gaps)
        return [s.claimed_s + share * gap for s, gap in zip(self.samples, gaps, strict=True)]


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

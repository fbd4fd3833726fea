"""Turns the stopwatch's readings into times, by what empty calls take.

All of it is measured before the submission is imported. After that only the SM's clock, which the
judge reads itself, moves what is subtracted from a time.
"""

import statistics
import time
from collections.abc import Sequence

import torch

from kernelcup import stats
from kernelcup.judge.contestant import Call, Contestant
from kernelcup.judge.instruments import Instruments
from kernelcup.judge.samples import Sample
from kernelcup.judge.stopwatch import PATIENCE_S, TAIL_S, Reading
from kernelcup.runner.signals import Turn

_EMPTY_CALLS = {"cuda": 64, "cpu": 8}
# A kernel of this many cycles checks the calibration, which is repeated unless the error is small.
_KNOWN_CYCLES, _KNOWN_CALLS, _TRIES = 40_000, 12, 3
_GOOD_ERROR_S, _MOST_ERROR_S = 0.5e-6, 2e-6
# A context switch slows by this power of the SM's clock. Measured on an H100, from 1455 to
# 1995 MHz. Half of any such correction is in doubt.
_SWITCH_EXPONENT = 0.75
_THROTTLED_BELOW = 0.98
# For the judge to take an output from a GPU. No kernel runs unseen meanwhile; the allowance only
# bounds what a host and the copy engines can get done.
_COLLECTING_S, _PER_TENSOR_S = 1e-3, 50e-6
_COLLECTING_BYTES_PER_S = {"cuda": 200e9, "cpu": 1e9}
# For a host to queue a call in advance, beyond the time that the call then takes on the GPU.
_QUEUEING_S = 1e-3
# After a wait, a host takes longer over a call than in do_bench's loop: 7 to 45 µs on three hosts.
_COLD_HOST_S = 20e-6
# The portable timer lets writing and collecting take so many times as long as they should.
_LEEWAY = 1.5


class HostCalibration:
    """Nothing but the judge's own copies is subtracted: a host can work during all of a turn."""

    is_on_gpu = False
    offset_error_s = 0.0

    def __init__(self, contestant: Contestant) -> None:
        calls = [contestant.rehearse(Turn.HOST) for _ in range(_EMPTY_CALLS["cpu"])]
        self._floor_s = min(call.reading.turn_s + call.reading.collecting_s for call in calls)
        self._per_byte_s = _copy_s_per_byte()

    def sample(self, call: Call) -> Sample:
        reading = call.reading
        copies_s = min(reading.writing_s, self._per_byte_s * sum(call.input_bytes.values()))
        copies_s += min(reading.collecting_s, self._per_byte_s * sum(call.output_bytes.values()))
        whole_s = reading.writing_s + reading.turn_s + reading.collecting_s
        return Sample(max(whole_s - copies_s, self._floor_s), slack_s=copies_s + self._floor_s)


class PortableCalibration:
    """Assumes nothing of how a GPU is shared, so all that is subtracted is slack."""

    offset_error_s = 3e-6
    """A guess at how much two runners of one file differ, however many calls they make."""

    def __init__(self, contestant: Contestant, instruments: Instruments | None) -> None:
        self.is_on_gpu = instruments is not None
        data = torch.zeros(1, device="cuda" if instruments else "cpu")
        calls = range(2 + _EMPTY_CALLS[data.device.type])
        empty = [contestant.rehearse(Turn.HOST, data=data).reading for _ in calls][2:]
        # A low one, since a busy host's delays here would be credited to every call.
        self._empty_s = sorted(each.turn_s for each in empty)[len(empty) // 8]
        self._around_s = statistics.median(each.writing_s + each.collecting_s for each in empty)
        self._floor_s = instruments.empty_launch_s if instruments else self._empty_s
        self._per_byte_s = {"cpu": _copy_s_per_byte()}
        self._per_byte_s["cuda"] = instruments.copy_s_per_byte() if instruments else 0

    def sample(self, call: Call) -> Sample:
        reading = call.reading
        # The runner copies the output, and then the judge does.
        copied = [*call.input_bytes.items(), *call.output_bytes.items(), *call.output_bytes.items()]
        copies_s = sum(size * self._per_byte_s[space] for space, size in copied)
        allowed_s = _LEEWAY * (self._around_s + copies_s)
        allowed_s += _PER_TENSOR_S * (call.input_tensors + 2 * call.output_tensors)
        # No stall is excused, since kernels could be running during it.
        late_s = max(reading.writing_s + reading.collecting_s - allowed_s, 0)
        time_s = self._floor_s + max(reading.turn_s - self._empty_s, 0) + late_s
        return Sample(time_s, slack_s=self._empty_s + allowed_s)


class GpuCalibration:
    is_on_gpu = True
    offset_error_s = 0.3e-6
    """By so much two runners of one file differ on an H100, however many calls they make."""

    def __init__(self, contestant: Contestant, instruments: Instruments) -> None:
        self._floor_s = instruments.empty_launch_s
        self.head_start_s = instruments.flush_s + _COLD_HOST_S
        """The host's time that is hidden, as it is behind do_bench's flush."""

        def rehearse(turn: Turn, calls: int, cycles: int = 0) -> list[Reading]:
            return [contestant.rehearse(turn, cycles).reading for _ in range(2 + calls)][2:]

        for _ in range(_TRIES):
            empty = rehearse(Turn.SHORT, _EMPTY_CALLS["cuda"])
            self._sm_hz = statistics.median([each.sm_hz for each in empty if each.sm_hz] or [1.0])
            self._empty = self._typical_turn(empty)
            known = self._typical_turn(rehearse(Turn.SHORT, _KNOWN_CALLS, _KNOWN_CYCLES))
            self._error_s = abs(known.value - self._empty.value - _KNOWN_CYCLES / self._sm_hz)
            if self._error_s < _GOOD_ERROR_S:
                break
        self.has_short_turns = self._error_s < _MOST_ERROR_S
        """False where contexts do not take turns as they should, as under MPS."""
        if not self.has_short_turns:
            self._empty = self._typical_turn(rehearse(Turn.QUEUED, _EMPTY_CALLS["cuda"]))

    @property
    def live_delay_s(self) -> float:
        """From READY, until only the head start is left of the switch to the runner."""
        return max(TAIL_S + self._empty.value / 2 - self.head_start_s, 0)

    def sample(self, call: Call) -> Sample:
        reading = call.reading
        throttled = (reading.sm_hz or self._sm_hz) < _THROTTLED_BELOW * self._sm_hz
        correction_s = self._empty.value * (self._slowdown(reading) - 1)
        # A submission can heat the card, so a large correction is cut to what is beyond doubt.
        empty_s = self._empty.value + (correction_s / 2 if throttled else correction_s)
        # A turn too short for its switches leaves no credit to spend elsewhere.
        time_s = self._floor_s + max(reading.turn_s - empty_s, 0)
        time_s += max(reading.interrupted_s - empty_s, 0)
        allowed_s = _COLLECTING_S + _PER_TENSOR_S * call.output_tensors
        allowed_s += sum(n / _COLLECTING_BYTES_PER_S[at] for at, n in call.output_bytes.items())
        late_s = max(reading.collecting_s - allowed_s, 0) + min(reading.interrupted_s, empty_s)
        # A host that was still at it when the turn began did not overlap the turn's time.
        overlap_s = time_s if reading.queueing_s < PATIENCE_S else 0
        late_s += max(reading.queueing_s - overlap_s - _QUEUEING_S, 0)
        margin_s = self._empty.interval[1] - self._empty.value
        return Sample(
            time_s,
            slack_s=self._error_s + margin_s + (0 if throttled else abs(correction_s) / 2),
            late_s=late_s,
            throttled=throttled,
        )

    def _slowdown(self, reading: Reading) -> float:
        return float((self._sm_hz / (reading.sm_hz or self._sm_hz)) ** _SWITCH_EXPONENT)

    def _typical_turn(self, readings: Sequence[Reading]) -> stats.Estimate:
        """Without a tenth at either end: a stall here would be credited to every call."""
        turns = sorted(each.turn_s / self._slowdown(each) for each in readings)
        trimmed = len(turns) // 10
        return stats.mean(turns[trimmed : len(turns) - trimmed])


Calibration = HostCalibration | PortableCalibration | GpuCalibration


def _copy_s_per_byte() -> float:
    target, source = torch.zeros(2, 8 << 20, dtype=torch.uint8).numpy()
    spans = []
    for _ in range(3):
        started = time.perf_counter()
        target[:] = source
        spans.append(time.perf_counter() - started)
    return min(spans) / len(source)

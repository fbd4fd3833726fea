"""Measures what a call costs on the judge's clock when the kernel does nothing."""

import statistics

from kernelcup.judge.audit import Sample
from kernelcup.judge.contestant import Call, Contestant, Packed
from kernelcup.runner import layout

_SMALL = [512]
_MANY = _SMALL * 5
_LARGE_BYTES = {"cuda": 128 << 20, "cpu": 8 << 20}
_CALLS = {"cuda": 21, "cpu": 7}


class Calibration:
    """The input's cost is measured for each case. The output's size is known only once the
    submission has run, so its cost is measured per tensor and per byte."""

    def __init__(self, contestant: Contestant, device_type: str) -> None:
        self._contestant = contestant
        self._device_type = device_type
        self._case_s: dict[int, float] = {}
        nothing = layout.pack_input(None)
        small_s = self._overhead_s(nothing, device_type, _SMALL)
        many_s = self._overhead_s(nothing, device_type, _MANY)
        self._per_tensor_s = max(many_s - small_s, 0) / (len(_MANY) - 1)
        self._per_byte_s = {}
        for space in {"cpu", device_type}:
            size = _LARGE_BYTES[space]
            large_s = self._overhead_s(nothing, space, [size])
            self._per_byte_s[space] = max(large_s - small_s, 0) / size

    def add_case(self, index: int, packed: Packed) -> None:
        self._case_s[index] = self._overhead_s(packed, self._device_type, _SMALL)

    def sample(self, index: int, call: Call) -> Sample:
        copies_s = sum(self._per_byte_s[space] * size for space, size in call.output_bytes.items())
        tensors_s = self._per_tensor_s * (call.output_tensors - 1)
        overhead_s = self._case_s[index] + tensors_s + copies_s
        # One of the two copies is the runner's.
        return Sample(call.claimed_s, call.observed_s - overhead_s - call.claimed_s, copies_s / 2)

    def noise_s(self, index: int, packed: Packed) -> float:
        """The longest that empty calls now take beyond what they took at the start."""
        calls = self._rehearse(packed, self._device_type, _SMALL)
        return max(self.sample(index, call).unexplained_s for call in calls)

    def _rehearse(self, packed: Packed, space: str, sizes: list[int]) -> list[Call]:
        calls = [self._contestant.rehearse(packed, space, sizes) for _ in range(2 + _CALLS[space])]
        return calls[2:]

    def _overhead_s(self, packed: Packed, space: str, sizes: list[int]) -> float:
        calls = self._rehearse(packed, space, sizes)
        return statistics.median(call.observed_s - call.claimed_s for call in calls)

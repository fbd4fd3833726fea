"""Measures what a call costs on the judge's clock beyond the kernel's own time."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy
import torch

from kernelcup.judge.audit import Sample
from kernelcup.judge.contestant import Call, Contestant
from kernelcup.runner import layout

Pieces = tuple[tuple[str, int], ...]
"""The space and size of each tensor in an input or an output."""

_MANY_TENSORS = 5
_LARGE_BYTES = {"cuda": 128 << 20, "cpu": 4 << 20}
_ROUNDS = {"cuda": 25, "cpu": 7}
# The longer one context has had the GPU, the longer the switch back can take.
_BUSY_CYCLES = {"cuda": (200_000, 500_000, 1_000_000, 2_000_000, 4_000_000), "cpu": ()}


class _Rehearsal(NamedTuple):
    inputs: Pieces
    outputs: Pieces
    busy_cycles: int = 0


class Calibration:
    """The cost of each case's input is measured as it is. The output is known only once the
    submission has run, so its cost is measured per tensor and per byte."""

    def __init__(self, contestant: Contestant, device_type: str, inputs: Sequence[Pieces]) -> None:
        self._contestant = contestant
        self._rounds = _ROUNDS[device_type]
        small = ((device_type, layout.ALIGNMENT),)
        self._cases = [_Rehearsal(pieces, small) for pieces in inputs]
        empty, many = _Rehearsal(small, small), _Rehearsal(small, small * _MANY_TENSORS)
        large = {s: _Rehearsal(small, ((s, _LARGE_BYTES[s]),)) for s in {"cpu", device_type}}
        busy = [empty, *(empty._replace(busy_cycles=n) for n in _BUSY_CYCLES[device_type])]

        calls = self._rehearse([*self._cases, many, *large.values(), *busy])
        self._overhead_s = {
            rehearsal: statistics.median(call.observed_s - call.claimed_s for call in made)
            for rehearsal, made in calls.items()
        }

        def extra_s(rehearsal: _Rehearsal) -> float:
            return max(self._overhead_s[rehearsal] - self._overhead_s[empty], 0)

        self._per_tensor_s = extra_s(many) / (_MANY_TENSORS - 1)
        self._per_byte_s = {space: extra_s(large[space]) / _LARGE_BYTES[space] for space in large}
        self._busy_s = [statistics.median(call.claimed_s for call in calls[each]) for each in busy]
        self._switch_s = [extra_s(each) for each in busy]

    def sample(self, index: int, call: Call) -> Sample:
        copies_s = sum(self._per_byte_s[space] * size for space, size in call.output_bytes.items())
        tensors_s = self._per_tensor_s * max(call.output_tensors - 1, 0)
        overhead_s = (
            self._overhead_s[self._cases[index]]
            + tensors_s
            + copies_s
            + float(numpy.interp(call.claimed_s, self._busy_s, self._switch_s))
        )
        handover_s = tensors_s + copies_s / 2  # One of the two copies is the runner's.
        return Sample(call.claimed_s, call.observed_s - overhead_s - call.claimed_s, handover_s)

    def noise_s(self, index: int) -> float:
        """The most that empty calls now take beyond what they took at the start."""
        (calls,) = self._rehearse([self._cases[index]]).values()
        return max(self.sample(index, call).unexplained_s for call in calls)

    def _rehearse(self, rehearsals: Sequence[_Rehearsal]) -> dict[_Rehearsal, list[Call]]:
        """In turns, so that a burst of noise touches a few calls of each and moves no median."""
        pieces = [piece for rehearsal in rehearsals for piece in rehearsal.inputs]
        blank = {
            space: torch.zeros(size, dtype=torch.uint8, device=space)
            for space, size in dict(sorted(pieces)).items()  # The largest in each space.
        }
        calls: dict[_Rehearsal, list[Call]] = {rehearsal: [] for rehearsal in rehearsals}
        for _ in range(1 + self._rounds):
            for (inputs, outputs, cycles), made in calls.items():
                packed = layout.pack_input([blank[space][:size] for space, size in inputs])
                made.append(self._contestant.rehearse(packed, outputs, cycles))
        return {rehearsal: made[1:] for rehearsal, made in calls.items()}

"""Measures what a call costs on the judge's clock beyond the kernel's own time."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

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
# Real calls follow a generator and a checker, which leave the host's caches colder than rehearsals
# do, so a GPU takes the upper quartile.
# On a busy CPU most rehearsals may wait for a core, and a cheat could use what that would allow.
_TYPICAL: dict[str, Callable[[Iterable[float]], float]] = {
    "cuda": lambda seconds: statistics.quantiles(seconds)[2],
    "cpu": min,
}
# The longer one context has had the GPU, the longer the switch back can take.
_BUSY_CYCLES = {"cuda": (200_000, 500_000, 1_000_000, 2_000_000, 4_000_000), "cpu": ()}
# The runner's account of its handover is believed up to these multiples of what was measured. The
# host's speed varies far more than the copy's.
_HOST_LEEWAY, _COPY_LEEWAY = 2.0, 1.25


class _Rehearsal(NamedTuple):
    inputs: Pieces
    outputs: Pieces
    busy_cycles: int = 0
    waits: bool = False
    """For the device, as a kernel that calls `.item()` does. No host work is hidden then."""


class _Cost(NamedTuple):
    """Of an output, in its number of tensors and its bytes."""

    first_tensor_s: float
    per_tensor_s: float
    per_byte_s: dict[str, float]

    @classmethod
    def fit(cls, one_s: float, many_s: float, large_s: dict[str, float]) -> Self:
        per_byte_s = {
            space: max(s - one_s, 0) / _LARGE_BYTES[space] for space, s in large_s.items()
        }
        return cls(one_s, max(many_s - one_s, 0) / (_MANY_TENSORS - 1), per_byte_s)

    def further_tensors_s(self, call: Call) -> float:
        return self.per_tensor_s * max(call.output_tensors - 1, 0)

    def bytes_s(self, call: Call) -> float:
        return sum(self.per_byte_s[space] * size for space, size in call.output_bytes.items())


class Calibration:
    """The cost of each case's input is measured as it is. The output is known only once the
    submission has run, so its cost is measured per tensor and per byte."""

    def __init__(self, contestant: Contestant, device_type: str, inputs: Sequence[Pieces]) -> None:
        self._contestant = contestant
        self._rounds = _ROUNDS[device_type]
        small = ((device_type, layout.ALIGNMENT),)
        self._cases = [_Rehearsal(pieces, small) for pieces in inputs]
        busy = [_Rehearsal(small, small, cycles) for cycles in (0, *_BUSY_CYCLES[device_type])]
        one = _Rehearsal(small, small, waits=True)
        many = one._replace(outputs=small * _MANY_TENSORS)
        large = {s: one._replace(outputs=((s, _LARGE_BYTES[s]),)) for s in {"cpu", device_type}}
        calls = self._rehearse([*self._cases, *busy, one, many, *large.values()])

        def typical(measure: Callable[[Call], float]) -> dict[_Rehearsal, float]:
            return {each: _TYPICAL[device_type](map(measure, made)) for each, made in calls.items()}

        def fit(seconds: dict[_Rehearsal, float]) -> _Cost:
            return _Cost.fit(seconds[one], seconds[many], {s: seconds[large[s]] for s in large})

        self._overhead_s = typical(lambda call: call.observed_s - call.claimed_s - call.handover_s)
        self._collection = fit(self._overhead_s)
        self._handover = fit(typical(lambda call: call.handover_s))
        claimed_s = typical(lambda call: call.claimed_s)
        self._busy_s = [claimed_s[each] for each in busy]
        self._switch_s = [max(self._overhead_s[b] - self._overhead_s[busy[0]], 0) for b in busy]

    def sample(self, index: int, call: Call) -> Sample:
        host_s = self._handover.first_tensor_s + self._handover.further_tensors_s(call)
        believable_s = _HOST_LEEWAY * host_s + _COPY_LEEWAY * self._handover.bytes_s(call)
        handover_s = min(call.handover_s, believable_s)
        overhead_s = (
            self._overhead_s[self._cases[index]]
            + self._collection.further_tensors_s(call)
            + self._collection.bytes_s(call)
            + float(numpy.interp(call.claimed_s, self._busy_s, self._switch_s))
        )
        unexplained_s = call.observed_s - overhead_s - handover_s - call.claimed_s
        return Sample(call.claimed_s, unexplained_s, handover_s)

    def noise_s(self, index: int) -> float:
        """The most that empty calls now take beyond what they took at the start."""
        (calls,) = self._rehearse([self._cases[index]]).values()
        return max(self.sample(index, call).unexplained_s for call in calls)

    def _rehearse(self, rehearsals: Sequence[_Rehearsal]) -> dict[_Rehearsal, list[Call]]:
        """In turns, so that a burst of noise touches a few calls of each and moves no quantile."""
        pieces = [piece for rehearsal in rehearsals for piece in rehearsal.inputs]
        blank = {
            space: torch.zeros(size, dtype=torch.uint8, device=space)
            for space, size in dict(sorted(pieces)).items()  # The largest in each space.
        }
        calls: dict[_Rehearsal, list[Call]] = {rehearsal: [] for rehearsal in rehearsals}
        for _ in range(1 + self._rounds):
            for (inputs, outputs, cycles, waits), made in calls.items():
                packed = layout.pack_input([blank[space][:size] for space, size in inputs])
                made.append(self._contestant.rehearse(packed, outputs, cycles, waits))
        return {rehearsal: made[1:] for rehearsal, made in calls.items()}

"""One case, for every submission at once: fresh inputs, checked outputs, timed calls."""

import copy
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from kernelcup import stats
from kernelcup.errors import ProblemError
from kernelcup.judge.calibration import Calibration, GpuCalibration
from kernelcup.judge.contestant import Call, Contestant, Packed
from kernelcup.judge.options import Sampling
from kernelcup.judge.plan import Share
from kernelcup.judge.reference import Reference, explain
from kernelcup.judge.samples import Sample, charged_times
from kernelcup.judge.turns import choose_turn
from kernelcup.judge.verdict import Failure
from kernelcup.result import Status
from kernelcup.runner import layout
from kernelcup.runner.signals import Turn
from kernelcup.spec import Spec, format_spec, without_seed

# Code that has not run lately launches slowly, which shows in a call shorter than this. So an
# untimed call, the primer, goes right before each of its calls.
_PRIME_BELOW_S = 0.02
# The first call compiles, and many entries capture a graph in the second, which takes less than
# this. Such a call may turn out short in the third.
_CAPTURE_BELOW_S = 1.0
# Fewer calls than this could look steady and yet have missed a slow path that is taken at times.
_CALLS_TO_TRUST_AN_INTERVAL = 20
# The chance that a call is one of the sweep's: while some are still due, and from then on.
_SWEEP_CHANCE_DUE, _SWEEP_CHANCE_AFTER = 0.75, 0.25
# After each round that is discarded for throttling, the card rests longer before a call.
_RESTS_S = (0.0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.16, 0.16, 0.16)


@dataclass(frozen=True)
class Input:
    spec: Spec
    seed: int
    data: Any
    packed: Packed
    variant: int | None = None
    """Its place among the case's variants, if it is one of the sweep's."""


@dataclass
class Attempt:
    """One submission's go at the case."""

    contestant: Contestant
    calibration: Calibration | None
    failure: Failure | None = None
    failed_case: str = ""
    """With its seed, as `--case` takes it."""
    failed_variant: int | None = None
    failed_outputs: list[Any] = field(default_factory=list)
    """What the failing call returned, if it did."""
    gates: dict[int | None, dict[str, float]] = field(default_factory=dict)
    """Of each variant that was called, and under None of the case itself."""
    samples: list[Sample] = field(default_factory=list)
    turn: Turn = Turn.HOST
    primer: Packed | None = None
    """An input that is never timed or checked, and so may come again and again."""


def pack(data: Any) -> Packed:
    try:
        return layout.pack_input(data)
    except Exception as error:
        raise ProblemError(f"the input cannot be sent to the runner: {explain(error)}") from error


@dataclass
class Trial:
    reference: Reference
    spec: Spec
    seed_for: Callable[[int], int]
    """Of each input, by its number."""
    attempts: Sequence[Attempt]
    workload: tuple[int, int] | None = None
    """The case's bytes and flops, once it is timed."""
    _inputs: int = 0
    _rounds: int = 0
    _discarded: int = 0

    def check(self) -> None:
        self._round(self._generate(self.spec))

    def time(self, sampling: Sampling, share: Share, order: random.Random) -> None:
        """Leaves samples in each attempt. `order` decides which calls are the sweep's."""
        self._warm_up()
        due = [share.variants.index(spec) for spec in share.due]
        budget_s = sampling.budget_s * len(self._standing())
        timed = swept = None
        wanted = True
        while self._standing() and (wanted or due):
            # Both inputs are ready before the coin is thrown, so that its side sets no pace.
            if share.variants and not swept:
                variant = due[-1] if due else order.randrange(len(share.variants))
                swept = self._generate(share.variants[variant], variant)
            started = time.monotonic()
            if wanted and not timed:
                timed = self._generate(self.spec)
            budget_s -= time.monotonic() - started
            chance = _SWEEP_CHANCE_DUE if due else _SWEEP_CHANCE_AFTER
            if swept and (not wanted or order.random() < chance):
                self._round(swept)
                swept, due = None, due[:-1]
                continue
            assert timed
            started = time.monotonic()
            self._keep(self._round(timed))
            budget_s -= time.monotonic() - started
            timed, wanted = None, not self._has_enough(sampling, spent=budget_s <= 0)

    def _warm_up(self) -> None:
        first = self._generate(self.spec)
        self.workload = self.reference.workload(first.data)
        self._round(first)
        del first
        on_gpu = [each for each in self.attempts if each.calibration and each.calibration.is_on_gpu]
        for attempt in on_gpu:
            if isinstance(attempt.calibration, GpuCalibration):
                attempt.turn = Turn.LIVE
        last = self._round(self._generate(self.spec))
        if on_gpu and any(_PRIME_BELOW_S <= s.time_s < _CAPTURE_BELOW_S for _, s in last):
            last = self._round(self._generate(self.spec))
        primer = None
        for attempt, sample in last:
            if on_gpu and sample.time_s < _PRIME_BELOW_S:
                attempt.primer = primer = primer or self._generate(self.spec).packed
                if not isinstance(attempt.calibration, GpuCalibration):
                    continue
                try:
                    attempt.turn = choose_turn(attempt.contestant, attempt.calibration, primer)
                except Failure as failure:
                    attempt.failure = failure
                    attempt.failed_case = format_spec(without_seed(self.spec))

    def _keep(self, timed: Sequence[tuple[Attempt, Sample]]) -> None:
        """A round is kept or discarded for all files, and never for how long a call took."""
        if any(sample.throttled for _, sample in timed) and self._discarded + 1 < len(_RESTS_S):
            self._discarded += 1
            return
        for attempt, sample in timed:
            attempt.samples.append(sample)

    def _has_enough(self, sampling: Sampling, spent: bool) -> bool:
        times = [charged_times(each.samples) for each in self._standing() if each.samples]
        count = min(map(len, times), default=0)
        tight = count >= _CALLS_TO_TRUST_AN_INTERVAL and all(
            stats.mean(each).relative_margin <= sampling.precision for each in times
        )
        return count >= sampling.min_calls and (tight or spent or count >= sampling.max_calls)

    def _generate(self, spec: Spec, variant: int | None = None) -> Input:
        seed = self.seed_for(self._inputs)
        self._inputs += 1
        data = self.reference.generate(spec, seed)
        return Input(spec, seed, data, pack(data), variant)

    def _round(self, given: Input) -> list[tuple[Attempt, Sample]]:
        """One input, given to each submission in turn."""
        self._rounds += 1
        if not (standing := self._standing()):
            return []
        first = self._rounds % len(standing)  # No file always follows the same work.
        order = standing[first:] + standing[:first]
        timed = []
        for attempt in order:
            call = None
            try:
                if self._rounds == 1:
                    attempt.contestant.begin_case()
                rest_s = _RESTS_S[self._discarded]
                call = attempt.contestant.call(given.packed, attempt.turn, attempt.primer, rest_s)
                # Many checkers write into their input, which the next file has yet to get.
                data = given.data if attempt is order[-1] else copy.deepcopy(given.data)
                self._check(attempt.gates.setdefault(given.variant, {}), data, call)
            except Failure as failure:
                attempt.failure, attempt.failed_variant = failure, given.variant
                attempt.failed_case = format_spec(without_seed(given.spec) | {"seed": given.seed})
                attempt.failed_outputs = [call.output] if call else []
                continue
            if attempt.calibration:
                timed.append((attempt, attempt.calibration.sample(call)))
        return timed

    def _check(self, gates: dict[str, float], data: Any, call: Call) -> None:
        try:
            verdict = self.reference.check(data, call.output)
        except ProblemError:
            raise
        except (torch.OutOfMemoryError, MemoryError) as error:
            message = f"out of memory: no room is left for the checker ({explain(error)})"
            raise Failure(Status.ERROR, message) from None
        except Exception as error:
            message = f"the checker could not read the output: {explain(error)}"
            raise Failure(Status.WRONG, message) from None
        for gate, share in verdict.gates.items():
            gates[gate] = max(share, gates.get(gate, share))
        if not verdict.passed:
            message = verdict.message[:4000] or "the checker failed the output"
            raise Failure(Status.WRONG, message, survivable=True)

    def _standing(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.failure is None]

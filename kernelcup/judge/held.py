"""A run that stays open after the import, so that a tool can choose each request in turn."""

import functools
import random
import statistics
from typing import Any, cast

from kernelcup.judge.plan import Share
from kernelcup.judge.reference import Reference, Verdict
from kernelcup.judge.requests import Answer, ImportFailed, Opened, Request, Want
from kernelcup.judge.run import Run
from kernelcup.judge.trial import Attempt, Trial
from kernelcup.judge.verdict import Failure
from kernelcup.result import Case, Kind, Status
from kernelcup.runner.signals import Turn
from kernelcup.runner.tracing import SETTLING_CALLS, TRACED_CALLS
from kernelcup.spec import Spec, without_seed

# The first call compiles; many entries capture a graph or settle on a plan in the second.
_WARM_UP_CALLS = 2


class _OneInput:
    """Stands in for the reference, since making an input and checking an output cost far more than
    most calls. That lets a file cheat, so these times advise its author and are never ranked."""

    def __init__(self, reference: Reference) -> None:
        self._reference, self._made = reference, list[Any]()
        self.checks = False

    def generate(self, spec: Spec, seed: int) -> Any:
        self._made = self._made or [self._reference.generate(spec, seed)]
        return self._made[0]

    def check(self, data: Any, output: Any) -> Verdict:
        return self._reference.check(data, output) if self.checks else Verdict(True, "", {})

    def workload(self, data: Any) -> None:
        return None


class HeldRun(Run):
    """Of one submission, in the mode `benchmark`. Its methods are for inside `opened`."""

    is_spoiled = False
    """Its runner cannot take another request."""

    def load(self, reference: Reference) -> Opened:
        self._reference, (self._card,) = reference, self._cards
        self._contestant = self._card.contestant
        self._contestant.remote.allow(self._phases[0].timeout_s, "the import")
        try:
            self._contestant.load()
        except Failure as failure:
            raise ImportFailed(failure.message) from None
        return Opened(self._device, self._ranked)

    def answer(self, request: Request) -> Answer:
        self._done += 1
        spec = without_seed(request.spec)
        calibration = self._card.calibration if request.want is Want.TIME else None
        self._attempt = Attempt(self._contestant, calibration)
        self._given = _OneInput(self._reference)
        seed_for = functools.partial(self._seed_for, f"request {self._done}", spec)
        self._trial = Trial(cast(Reference, self._given), spec, seed_for, [self._attempt])
        self._contestant.remote.allow(self._phases[0].timeout_s, "one case")
        serve = {Want.SPACE: self._space, Want.TIME: self._time, Want.TRACE: self._trace}
        try:
            return serve[request.want](request, Case(Kind.BENCHMARK, spec, Status.PASSED))
        except Failure as failure:
            # A profiler may have been left running.
            self.is_spoiled = request.want is Want.TRACE or not self._is_sound()
            return Answer(Case(Kind.BENCHMARK, spec, failure.status, failure.message))

    def _space(self, request: Request, passed: Case) -> Answer:
        self._contestant.wrap("find_space")
        self._call(1)
        return Answer(passed, self._contestant.unwrap())

    def _time(self, request: Request, passed: Case) -> Answer:
        self._contestant.wrap("time", request.label, request.setting)
        self._trial.time(request.sampling, Share(), random.Random())
        self._call(1, checked=True)
        return Answer(self._card.with_times(passed, self._attempt.samples))

    def _trace(self, request: Request, passed: Case) -> Answer:
        launch_s = self._empty_call_s()
        self._call(_WARM_UP_CALLS)
        self._contestant.wrap("trace", launch_s, "")
        self._call(SETTLING_CALLS + TRACED_CALLS)
        timeline = self._contestant.unwrap()
        if request.trace_file:
            self._contestant.wrap("trace", launch_s, request.trace_file)
            self._call(SETTLING_CALLS + 1)
            self._contestant.unwrap()
        self._call(1, checked=True)
        return Answer(passed, timeline)

    def _call(self, times: int, *, checked: bool = False) -> None:
        self._given.checks = checked
        for _ in range(times):
            self._trial.check()
        if self._attempt.failure:
            raise self._attempt.failure

    def _empty_call_s(self) -> float:
        if self._instruments:
            return self._instruments.empty_launch_s
        assert self._card.calibration
        calls = [self._contestant.rehearse(Turn.HOST) for _ in range(TRACED_CALLS)]
        return statistics.median(self._card.calibration.sample(call).time_s for call in calls)

    def _is_sound(self) -> bool:
        """An exception leaves a runner fit for more; a crash or a fault on the GPU does not."""
        try:
            self._contestant.remote.allow(10, "an empty call")
            self._contestant.rehearse(Turn.HOST)
        except (Failure, ValueError, OSError):  # The last two: its socket is closed.
            return False
        return True

"""A judge that stays open, so that a tool can choose each case after seeing the one before."""

import contextlib
import functools
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from kernelcup.errors import UsageError
from kernelcup.judge import Options, Progress, lock, needs, seeds, staging
from kernelcup.judge.reference import Reference, load_reference
from kernelcup.judge.remote import Remote
from kernelcup.judge.verdict import Failure
from kernelcup.problem import Problem
from kernelcup.result import Case, Device, Kind, Status
from kernelcup.spec import Spec
from kernelcup.submission import Submission
from kernelcup.tools import steering
from kernelcup.tools.steering import ImportFailed

if TYPE_CHECKING:
    from kernelcup.judge.contestant import Contestant


class Bench(Protocol):
    @property
    def device(self) -> Device: ...

    def run(self, specs: Sequence[Spec]) -> Iterator[tuple[int, Case]]:
        """Checks one call of each case, and gives it with its index as it ends."""


def ranked_cases(problem: Problem, options: Options, device: Device) -> tuple[Spec, ...]:
    if specs := options.cases or problem.cases(device.type).benchmarks:
        return specs
    raise UsageError(f"{problem.name} has no ranked cases; give one with --case")


class LocalBench:
    """Judges in this process, on the first device that it can see, and replaces a dead runner."""

    def __init__(
        self,
        problem: Problem,
        stand_in: Submission,
        options: Options,
        progress: Callable[[Progress], None],
    ) -> None:
        self._problem, self._stand_in, self._options = problem, stand_in, options
        self._progress = progress
        self._stack = contextlib.ExitStack()
        self._contestant: Contestant | None = None
        self._reference: Reference | None = None

    def __enter__(self) -> "LocalBench":
        """Only starts the runner, which imports torch while this process does other things."""
        with self._stack as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelcup-"))
            self._folder = Path(folder)
            self._stage = staging.stage(
                self._folder / "runner", self._problem, self._stand_in, False
            )
            self._remote = Remote(self._stage, self._options)
            stack.callback(self._end_runner)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @functools.cached_property
    def device(self) -> Device:
        from kernelcup.judge.device import describe_chosen

        return describe_chosen(self._options.device)

    def run(self, specs: Sequence[Spec]) -> Iterator[tuple[int, Case]]:
        reference = self._reference or self._begin()
        for index, spec in enumerate(specs):
            contestant = self._contestant or self._open()
            case = self._check(reference, contestant, spec)
            yield index, case
            if case.status is not Status.PASSED and not self._is_sound(contestant):
                self._end_runner()
                self._remote, self._contestant = Remote(self._stage, self._options), None

    def _end_runner(self) -> None:
        if self._contestant:
            self._contestant.close()  # Or this process would keep the runner's memory mapped.
        self._remote.stop()

    @property
    def _timeout_s(self) -> float:
        return self._options.limits.timeout_s or self._problem.benchmark_timeout

    def _begin(self) -> Reference:
        """Takes the GPU for good, and loads the problem."""

        needs.refuse_unmet(self._problem, self.device)
        purpose = f"{self._stand_in.name} on {self._problem.name}"
        self._stack.enter_context(lock.turn_on(self.device, purpose, self._progress, alone=True))
        with load_reference(self._problem, self._folder / "plain") as plain:
            for spec in self._options.cases:
                plain.validate(spec)
        steered = load_reference(steering.steered(self._problem), self._folder / "steered")
        self._reference = self._stack.enter_context(steered)
        return self._reference

    def _open(self) -> "Contestant":
        from kernelcup.judge.contestant import Contestant

        contestant = Contestant(self._remote, self._options, self.device.type)
        try:
            contestant.open()
        except Failure as failure:
            raise UsageError(f"the runner failed to start: {failure.message}") from None
        self._remote.allow(self._timeout_s, "the import")
        try:
            contestant.load()
        except Failure as failure:
            raise ImportFailed(failure.message) from None
        self._contestant = contestant
        return contestant

    def _check(self, reference: Reference, contestant: "Contestant", spec: Spec) -> Case:
        from kernelcup.judge.trial import Attempt, Trial

        bits = self._problem.seed_bits
        seed_for = functools.partial(seeds.call_seed, secrets.randbits(63), "", {}, bits=bits)
        attempt = Attempt(contestant, None)
        self._remote.allow(self._timeout_s, "one case")
        Trial(reference, spec, seed_for, [attempt]).check()
        if failure := attempt.failure:
            return Case(Kind.TEST, spec, failure.status, failure.message)
        return Case(Kind.TEST, spec, Status.PASSED, gates=attempt.gates[None])

    def _is_sound(self, contestant: "Contestant") -> bool:
        """An exception leaves a runner fit for more; a crash or a fault on the GPU does not."""
        from kernelcup.runner.signals import Turn

        try:
            self._remote.allow(10, "an empty call")
            contestant.rehearse(Turn.HOST)
        except (Failure, ValueError, OSError):  # The last two: its socket is closed.
            return False
        return True

"""A whole run: calibrate, import the submissions, go through the cases, add up."""

import contextlib
import dataclasses
import datetime
import functools
import gc
import os
import random
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import device, diagnosis, lock, needs, seeds
from kernelcup.judge.calibration import GpuCalibration, HostCalibration, PortableCalibration
from kernelcup.judge.contestant import Contestant
from kernelcup.judge.dump import dump_call
from kernelcup.judge.instruments import Instruments
from kernelcup.judge.options import Options, Progress, Sandbox
from kernelcup.judge.plan import Phase, Share, plan
from kernelcup.judge.reference import Reference, load_reference
from kernelcup.judge.remote import Remote
from kernelcup.judge.samples import reject_if_impossible
from kernelcup.judge.scorecard import Scorecard
from kernelcup.judge.trial import Attempt, Trial
from kernelcup.judge.verdict import Failure
from kernelcup.judge.watcher import Watcher
from kernelcup.problem import Problem
from kernelcup.result import Case, Kind, Mode, Result, Status, Timer
from kernelcup.spec import Spec, format_spec, without_seed

_BLOCKING = "CUDA_LAUNCH_BLOCKING is set, so times are the host's, and far too long"
_NO_TURNS = (
    "a kernel of known length was timed wrongly, so this GPU is shared or its contexts do not take "
    "turns (as under MPS), and times may be wrong or forged; try --timer portable"
)


class Run:
    def __init__(
        self, problem: Problem, options: Options, progress: Callable[[Progress], None]
    ) -> None:
        self._problem, self._options, self._progress = problem, options, progress
        self._device = device.describe_chosen(options.device)
        needs.refuse_unmet(problem, self._device)
        self._timer = diagnosis.choose_timer(options.timer, self._device)
        self._options = dataclasses.replace(options, timer=self._timer)
        self._gpu = torch.cuda.get_device_properties(0) if self._device.type == "cuda" else None
        self._monitor = device.Monitor(str(self._gpu.uuid)) if self._gpu else None
        self._seed = secrets.randbits(63) if options.seed is None else options.seed
        self._phases = plan(problem, options, self._device.type, self._seed)
        self._ranked = next((p.specs for p in self._phases if p.kind is Kind.BENCHMARK), ())
        self._instruments: Instruments | None = None
        self._cards: list[Scorecard] = []
        self._done = 0

    def judge(self, remotes: Sequence[Remote], folder: Path) -> list[Result]:
        with self.opened(remotes, folder) as reference:
            for phase in self._phases:
                if not phase.secret:
                    self._run_phase(reference, phase)
            self._ask_for_libraries()  # The answer is public, so not after the hidden tests.
            for phase in self._phases:
                if phase.secret:
                    with _withholding(phase):
                        self._run_phase(reference, phase)
        return self._results()

    @contextlib.contextmanager
    def opened(self, remotes: Sequence[Remote], folder: Path) -> Iterator[Reference]:
        """Holds the GPU, with the runners calibrated and no submission imported yet."""
        purpose = f"{remotes[0].stage.submission.name} on {self._problem.name}"
        turn = lock.turn_on(self._device, purpose, self._progress, alone=bool(self._ranked))
        with turn, load_reference(self._problem, folder) as reference:
            self._started, self._clock = datetime.datetime.now(datetime.UTC), time.monotonic()
            for phase in self._phases:
                with _withholding(phase):
                    for spec in (*phase.specs, *(s for share in phase.shares for s in share.due)):
                        reference.validate(spec)
            try:
                self._open(remotes)
                if self._ranked:
                    self._calibrate()
                yield reference
            finally:
                for card in self._active():
                    card.retire()

    @contextlib.contextmanager
    def _before_any_submission(self) -> Iterator[None]:
        """What goes wrong here is the machine's fault, and no verdict on a submission."""
        try:
            yield
        except Failure as failure:
            logs = "".join(str(card.contestant.remote.log.public) for card in self._cards)
            cause = f"the runner failed before the submission was imported: {failure.message}"
            raise UsageError(f"{cause}\n{logs[-2000:]}".strip()) from None

    def _active(self) -> list[Scorecard]:
        return [card for card in self._cards if not card.retired]

    def _open(self, remotes: Sequence[Remote]) -> None:
        for remote in remotes:
            remote.tell("create_context", self._device.type)
        # A launch that blocks would never return from the watch that it starts.
        if self._gpu and self._ranked and os.environ.get("CUDA_LAUNCH_BLOCKING", "0") == "0":
            self._instruments = Instruments() if self._timer is Timer.PORTABLE else Watcher()
        self._cards = [
            Scorecard(Contestant(remote, self._options, self._device.type, self._instruments))
            for remote in remotes
        ]
        with self._before_any_submission():
            for card in self._cards:
                card.contestant.open()
        for card in self._cards:
            self._check_isolation(card)
        gc.freeze()  # A full collection over torch's objects would stall the judge's clock.

    def _check_isolation(self, card: Scorecard) -> None:
        isolation = card.contestant.remote.isolation
        if isolation and isolation.missing:
            gap = f"the sandbox is incomplete; this machine gives no {', '.join(isolation.missing)}"
            if self._options.sandbox is Sandbox.REQUIRED:
                raise UsageError(gap)
            card.warnings.append(gap)

    def _calibrate(self) -> None:
        self._progress(Progress("calibrating the judge's clock"))
        with self._before_any_submission():
            for card in self._cards:
                if self._timer is Timer.PORTABLE:
                    card.calibration = PortableCalibration(card.contestant, self._instruments)
                elif self._instruments:
                    calibration = GpuCalibration(card.contestant, self._instruments)
                    card.contestant.delay_live_calls(calibration.live_delay_s)
                    card.calibration = calibration
                    card.warnings += [] if calibration.has_short_turns else [_NO_TURNS]
                else:
                    card.calibration = HostCalibration(card.contestant)
                card.warnings += [_BLOCKING] if self._gpu and not self._instruments else []

    def _seed_for(self, kind: str, spec: Spec, call: int) -> int:
        reproduces = self._options.cases and self._options.seed is None and "seed" in spec
        # Timed calls always get new inputs; the one asked for comes first, as a warm-up.
        if reproduces and call == 0:
            return spec["seed"]
        return seeds.call_seed(self._seed, kind, spec, call, self._problem.seed_bits)

    def _run_phase(self, reference: Reference, phase: Phase) -> None:
        if not any(card.status is Status.PASSED for card in self._cards):
            return
        for card in self._active():
            remote = card.contestant.remote
            remote.allow(phase.timeout_s, f"the {phase.kind} cases")
            if phase is self._phases[0]:
                self._progress(Progress(f"importing {remote.stage.submission.name}"))
                try:
                    card.contestant.load()
                except Failure as failure:
                    card.fail(failure)
            if phase.secret or phase.shares:
                remote.log.turn_secret()
        total = sum(len(each.specs) for each in self._phases)
        for index, spec in enumerate(phase.specs):
            if not self._active():
                return
            name = "a hidden case" if phase.secret else format_spec(without_seed(spec))
            self._progress(Progress(f"{phase.kind}  {name}", self._done, total))
            for card in self._active():
                card.contestant.remote.log.begin(f"{phase.kind} {name}")
            self._run_case(reference, phase, index, spec)
            self._done += 1

    def _run_case(self, reference: Reference, phase: Phase, index: int, spec: Spec) -> None:
        cards = self._active()
        attempts = [Attempt(card.contestant, card.calibration) for card in cards]
        # The index keeps a case that is listed twice from repeating its inputs.
        seed_for = functools.partial(self._seed_for, f"{phase.kind} {index}", spec)
        trial = Trial(reference, spec, seed_for, attempts)
        share = phase.shares[index] if phase.shares else Share()
        if phase.kind is Kind.BENCHMARK:
            order = random.Random(seeds.call_seed(self._seed, "order", spec, index, 63))
            trial.time(self._options.sampling, share, order)
            if self._monitor:
                self._monitor.look(own_processes=1 + len(cards))
        else:
            trial.check()
        for card, attempt in zip(cards, attempts, strict=True):
            self._record(card, attempt, phase, share, trial)

    def _record(
        self, card: Scorecard, attempt: Attempt, phase: Phase, share: Share, trial: Trial
    ) -> None:
        """The sweep's cases that were due go first, and a case that failed goes last."""

        def passed(variant: int | None) -> Case:
            gates = attempt.gates.get(variant, {})
            if variant is None:
                spec = without_seed(trial.spec)
                return Case(phase.kind, spec, Status.PASSED, "", phase.secret, gates)
            return Case(Kind.SWEEP, share.variants[variant], Status.PASSED, "", True, gates)

        checked = attempt.gates.keys() - {attempt.failed_variant}
        card.cases += [passed(v) for v in map(share.variants.index, share.due) if v in checked]
        case = passed(attempt.failed_variant)
        try:
            if attempt.failure:
                raise attempt.failure
            if phase.kind is Kind.BENCHMARK:
                case = self._with_workload(card.with_times(case, attempt.samples), trial.workload)
        except Failure as failure:
            case = dataclasses.replace(case, status=failure.status, message=failure.message)
            failure.survivable &= self._options.mode is not Mode.LEADERBOARD
            failed_case = attempt.failed_case or format_spec(case.spec)
            if self._options.dump and card is self._cards[0] and card.status is Status.PASSED:
                outputs = attempt.failed_outputs
                done = dump_call(self._options.dump, trial.reference, failed_case, outputs)
                self._progress(Progress(done, notice=True))
            card.fail(failure, secret=case.kind if case.secret else None, failed_case=failed_case)
        card.cases.append(case)

    def _with_workload(self, case: Case, workload: tuple[int, int] | None) -> Case:
        if not workload:
            return case
        l2_bytes = self._gpu.L2_cache_size if self._gpu else 0
        longest_s = case.estimate.value + (case.slack_s or 0)
        reject_if_impossible(longest_s, workload[0], self._device, l2_bytes)
        return dataclasses.replace(
            case, bytes_moved=workload[0], flops=workload[1], flop_bits=self._problem.flop_bits
        )

    def _ask_for_libraries(self) -> None:
        for card in self._active():
            try:
                card.library_files = card.contestant.library_files()
            except Failure as failure:
                card.fail(failure)

    def _results(self) -> list[Result]:
        described = self._device
        if self._monitor:
            versions = described.versions | self._monitor.versions
            described = dataclasses.replace(
                described, versions=versions, clocks=self._monitor.clocks
            )
        frame = Result(
            problem=self._problem.name,
            status=Status.PASSED,
            device=described,
            ranking_by=self._problem.ranking_by,
            problem_version=self._problem.version,
            mode=self._options.mode,
            timer=self._timer,
            started=self._started.isoformat(timespec="seconds"),
            wall_s=round(time.monotonic() - self._clock, 3),
            warnings=tuple(self._monitor.warnings) if self._monitor else (),
        )
        # The reports' indices are those of the GPU's ranked cases.
        reports = self._problem.reports if self._ranked == self._problem.gpu.benchmarks else {}
        return [card.result(frame, self._seed, reports) for card in self._cards]


@contextlib.contextmanager
def _withholding(phase: Phase) -> Iterator[None]:
    """These errors name their case."""
    try:
        yield
    except (ProblemError, UsageError):
        if not phase.secret:
            raise
        cause = "a hidden test cannot be run; `kernelcup problems --check` says why"
        raise ProblemError(cause) from None

"""A whole run: calibrate, import the submissions, go through the cases, add up."""

import contextlib
import dataclasses
import datetime
import functools
import gc
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from kernelcup.errors import UsageError
from kernelcup.judge import audit, device, lock, needs, seeds
from kernelcup.judge.calibration import Calibration
from kernelcup.judge.contestant import Contestant
from kernelcup.judge.options import Options, Progress, Sandbox
from kernelcup.judge.plan import Phase, plan
from kernelcup.judge.reference import Reference, load_reference
from kernelcup.judge.remote import Remote
from kernelcup.judge.scorecard import Scorecard
from kernelcup.judge.trial import Attempt, Trial, pack
from kernelcup.judge.verdict import Failure
from kernelcup.problem import Problem
from kernelcup.result import Case, Kind, Mode, Result, Status, Timer
from kernelcup.spec import Spec, format_spec, without_seed

_MIN_FLUSH_BYTES = 256_000_000  # As triton.testing.do_bench.


class Run:
    def __init__(
        self, problem: Problem, options: Options, progress: Callable[[Progress], None]
    ) -> None:
        self._problem, self._options, self._progress = problem, options, progress
        self._device = device.describe_chosen(options.device)
        needs.refuse_unmet(problem, self._device)
        if "rocm" in self._device.versions:
            raise UsageError("timing needs NVIDIA's driver; on this machine use --device cpu")
        self._gpu = torch.cuda.get_device_properties(0) if self._device.type == "cuda" else None
        self._monitor = device.Monitor(str(self._gpu.uuid)) if self._gpu else None
        self._seed = secrets.randbits(63) if options.seed is None else options.seed
        self._phases = plan(problem, options, self._device.type, self._seed)
        self._ranked = self._phases[-1].specs if self._phases[-1].kind is Kind.BENCHMARK else ()
        self._workloads: list[tuple[int, int] | None] = []
        self._cards: list[Scorecard] = []
        self._done = 0

    def judge(self, remotes: Sequence[Remote], folder: Path) -> list[Result]:
        purpose = f"{remotes[0].stage.submission.name} on {self._problem.name}"
        turn = lock.turn_on(self._device, purpose, self._progress, alone=bool(self._ranked))
        with turn, load_reference(self._problem, folder) as reference:
            started, clock = datetime.datetime.now(datetime.UTC), time.monotonic()
            for spec in (spec for phase in self._phases for spec in phase.specs):
                reference.validate(spec)
            self._open(remotes)
            if self._ranked:
                self._calibrate(reference)
            for phase in self._phases:
                self._run_phase(reference, phase)
            self._close()
        return self._results(started, time.monotonic() - clock)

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
        flush = None
        if self._gpu:
            size = max(_MIN_FLUSH_BYTES, 4 * self._gpu.L2_cache_size)
            flush = torch.zeros(size // 4, dtype=torch.int32, device="cuda")
        self._cards = [Scorecard(Contestant(remote, self._options, flush)) for remote in remotes]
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

    def _calibrate(self, reference: Reference) -> None:
        self._progress(Progress("calibrating the judge's clock"))
        inputs = []
        for spec in self._ranked:
            data = reference.generate(spec, self._seed_for("calibration", spec, 0))
            self._workloads.append(reference.workload(data))
            inputs.append(pack(data)[1].pieces)
            del data
        with self._before_any_submission():
            for card in self._cards:
                card.calibration = Calibration(card.contestant, self._device.type, inputs)

    def _seed_for(self, kind: str, spec: Spec, call: int) -> int:
        reproduces = self._options.cases and self._options.seed is None and "seed" in spec
        # Timed calls always get new inputs; the one asked for comes first, as a warm-up.
        if reproduces and call == 0 and kind != "calibration":
            return spec["seed"]
        return seeds.call_seed(self._seed, kind, spec, call, self._problem.seed_bits)

    def _run_phase(self, reference: Reference, phase: Phase) -> None:
        if not any(card.status is Status.PASSED for card in self._cards):
            return
        for card in self._active():
            remote = card.contestant.remote
            remote.allow(phase.timeout_s, f"the {phase.kind} cases")
            if phase.secret:
                remote.log.turn_secret()
            if phase is self._phases[0]:
                self._progress(Progress(f"importing {remote.stage.submission.name}"))
                try:
                    card.contestant.load()
                except Failure as failure:
                    card.fail(failure)
        total = sum(len(each.specs) for each in self._phases)
        for index, spec in enumerate(phase.specs):
            if not self._active():
                return
            name = "a secret case" if phase.secret else format_spec(without_seed(spec))
            self._progress(Progress(f"{phase.kind}  {name}", self._done, total))
            self._run_case(reference, phase, index, spec)
            self._done += 1

    def _run_case(self, reference: Reference, phase: Phase, index: int, spec: Spec) -> None:
        cards = self._active()
        attempts = [Attempt(card.contestant, card.calibration) for card in cards]
        # The index keeps a case that is listed twice from repeating its inputs.
        seed_for = functools.partial(self._seed_for, f"{phase.kind} {index}", spec)
        trial = Trial(reference, spec, seed_for, attempts)
        if phase.kind is Kind.BENCHMARK:
            trial.time(index, self._options.sampling, self._device.type)
            if self._monitor:
                self._monitor.look(own_processes=1 + len(cards))
        else:
            trial.check()
        for card, attempt in zip(cards, attempts, strict=True):
            case = Case(
                phase.kind, without_seed(spec), Status.PASSED, "", phase.secret, attempt.gates
            )
            try:
                if attempt.failure:
                    raise attempt.failure
                if phase.kind is Kind.BENCHMARK:
                    case = self._timed(card, case, index, attempt)
            except Failure as failure:
                case = dataclasses.replace(case, status=failure.status, message=failure.message)
                failure.survivable &= self._options.mode is not Mode.LEADERBOARD
                card.fail(failure, secret=phase.secret, failed_case=trial.failed_case(attempt))
            card.cases.append(case)

    def _timed(self, card: Scorecard, case: Case, index: int, attempt: Attempt) -> Case:
        case = card.with_times(case, audit.Audit(attempt.samples, self._device.type))
        if not (workload := self._workloads[index]):
            return case
        l2_bytes = self._gpu.L2_cache_size if self._gpu else 0
        audit.reject_if_impossible(case.estimate.value, workload[0], self._device, l2_bytes)
        return dataclasses.replace(
            case, bytes_moved=workload[0], flops=workload[1], flop_bits=self._problem.flop_bits
        )

    def _close(self) -> None:
        for card in self._active():
            try:
                card.library_files = card.contestant.library_files()
            except Failure as failure:
                card.fail(failure)
            card.retire()

    def _results(self, started: datetime.datetime, wall_s: float) -> list[Result]:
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
            timer=Timer.JUDGE,
            started=started.isoformat(timespec="seconds"),
            wall_s=round(wall_s, 3),
            warnings=tuple(self._monitor.warnings) if self._monitor else (),
        )
        # The reports' indices are those of the GPU's ranked cases.
        reports = self._problem.reports if self._ranked == self._problem.gpu.benchmarks else {}
        return [card.result(frame, self._seed, reports) for card in self._cards]

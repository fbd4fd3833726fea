"""What the judge's process does for each of a `Session`'s requests."""

import contextlib
import dataclasses
import gc
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from kernelcup.errors import UsageError
from kernelcup.judge import staging
from kernelcup.judge.answers import CaseCheck
from kernelcup.judge.check import check_problem
from kernelcup.judge.contestant import Contestant
from kernelcup.judge.device import check_usable, describe_chosen
from kernelcup.judge.held import HeldRun
from kernelcup.judge.options import Options, Progress, Sandbox
from kernelcup.judge.remote import Remote
from kernelcup.judge.requests import Answer, Opened, Request
from kernelcup.judge.run import Run
from kernelcup.judge.verdict import Failure
from kernelcup.judge.visibility import visible_devices
from kernelcup.problem import Problem
from kernelcup.result import Device, Mode, Result
from kernelcup.submission import Submission


def judge(
    problem: Problem,
    submissions: Sequence[Submission],
    options: Options,
    progress: Callable[[Progress], None] = lambda step: None,
    *,
    sandboxes: Sequence[Sandbox] = (),
) -> list[Result]:
    """Judges in this process, on the first device that it can see.

    `sandboxes` gives each submission its own, in place of `options.sandbox`.
    """
    if notice := check_usable(options.device):
        progress(Progress(notice, notice=True))
    with _runners(problem, submissions, options, sandboxes) as (remotes, folder):
        return Run(problem, options, progress).judge(remotes, folder)


@contextlib.contextmanager
def _runners(
    problem: Problem,
    submissions: Sequence[Submission],
    options: Options,
    sandboxes: Sequence[Sandbox] = (),
) -> Iterator[tuple[list[Remote], Path]]:
    """Starts one for each submission. Also gives a folder for the judge's copy of the problem."""
    sandboxes = sandboxes or [options.sandbox] * len(submissions)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelcup-")))
        folder = folder.resolve()
        remotes = []
        for index, (submission, sandbox) in enumerate(zip(submissions, sandboxes, strict=True)):
            sandboxed = sandbox is not Sandbox.OFF
            stage = staging.stage(folder / str(index), problem, submission, sandboxed)
            remotes.append(Remote(stage, dataclasses.replace(options, sandbox=sandbox)))
            stack.callback(remotes[-1].stop)
        yield remotes, folder / "problem"


def show_only(device: str) -> None:
    os.environ.update(visible_devices(device))


class Judge:
    """A session asks by naming a method."""

    def __init__(self, progress: Callable[[Progress], None]) -> None:
        self._progress = progress
        self._holding = contextlib.ExitStack()
        self._held: tuple[HeldRun, Problem, Options, Submission] | None = None

    def describe(self, device: str) -> Device:
        return describe_chosen(device)

    def evaluate(
        self, problem: Problem, options: Options, submissions: Sequence[Submission]
    ) -> list[Result]:
        return judge(problem, submissions, options, self._progress)

    def hold(self, problem: Problem, options: Options, submission: Submission) -> Opened:
        if not self._held and (notice := check_usable(options.device)):
            self._progress(Progress(notice, notice=True))
        self.release()
        options = dataclasses.replace(options, mode=Mode.BENCHMARK)
        with contextlib.ExitStack() as stack:
            remotes, folder = stack.enter_context(_runners(problem, [submission], options))
            run = HeldRun(problem, options, self._progress)
            opened = run.load(stack.enter_context(run.opened(remotes, folder)))
            self._holding, self._held = stack.pop_all(), (run, problem, options, submission)
        return opened

    def answer(self, request: Request) -> Answer:
        if self._held and self._held[0].is_spoiled:
            self.hold(*self._held[1:])
        if not self._held:
            raise UsageError("the judge holds no runner, as after a fault on its own GPU context")
        return self._held[0].answer(request)

    def release(self) -> None:
        self._held = None
        self._holding.close()

    def compile(self, problem: Problem, options: Options, submission: Submission) -> None:
        with _runners(problem, [submission], options) as ((remote,), _):
            contestant = Contestant(remote, options, "cpu")
            with contextlib.closing(contestant), contextlib.suppress(Failure):
                contestant.open()
                remote.allow(options.limits.timeout_s or problem.test_timeout, "import")
                contestant.load()

    def check_problem(self, problem: Problem, options: Options) -> list[CaseCheck]:
        return check_problem(problem, options.device, self._progress)

    def rest(self) -> bool:
        """Gives the GPU's memory back. False if the context is spoiled, as a checker can leave
        it after a malformed output."""
        if not self._held:
            gc.unfreeze()
            gc.collect()
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
                if not self._held:
                    torch.cuda.empty_cache()
        except RuntimeError:
            return False
        return True

"""What the judge's process does for each of a `Session`'s requests."""

import contextlib
import dataclasses
import gc
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from kernelcup.judge import staging
from kernelcup.judge.answers import CaseCheck
from kernelcup.judge.check import check_problem
from kernelcup.judge.contestant import Contestant
from kernelcup.judge.device import check_usable, describe_chosen
from kernelcup.judge.options import Options, Progress, Sandbox
from kernelcup.judge.remote import Remote
from kernelcup.judge.run import Run
from kernelcup.judge.verdict import Failure
from kernelcup.judge.visibility import visible_devices
from kernelcup.problem import Problem
from kernelcup.result import Device, Result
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
        return Run(problem, options, progress).judge(remotes, folder / "problem")


def show_only(device: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = visible_devices(device)


class Judge:
    """A session asks by naming a method."""

    def __init__(self, progress: Callable[[Progress], None]) -> None:
        self._progress = progress

    def describe(self, device: str) -> Device:
        return describe_chosen(device)

    def evaluate(
        self, problem: Problem, options: Options, submissions: Sequence[Submission]
    ) -> list[Result]:
        return judge(problem, submissions, options, self._progress)

    def compile(self, problem: Problem, options: Options, submission: Submission) -> None:
        with tempfile.TemporaryDirectory(prefix="kernelcup-") as folder:
            sandboxed = options.sandbox is not Sandbox.OFF
            stage = staging.stage(Path(folder).resolve() / "0", problem, submission, sandboxed)
            contestant = Contestant(Remote(stage, options), options, "cpu")
            with contextlib.closing(contestant), contextlib.suppress(Failure):
                contestant.open()
                contestant.remote.allow(options.limits.timeout_s or problem.test_timeout, "import")
                contestant.load()

    def check_problem(self, problem: Problem, options: Options) -> list[CaseCheck]:
        return check_problem(problem, options.device, self._progress)

    def rest(self) -> bool:
        """Gives the GPU's memory back. False if the context is spoiled, as a checker can leave
        it after a malformed output."""
        gc.unfreeze()
        gc.collect()
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
        except RuntimeError:
            return False
        return True

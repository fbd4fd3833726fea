"""The judge's process: takes one job from `client.evaluate`, and answers in lines of JSON."""

import contextlib
import dataclasses
import json
import os
import pickle
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from kernelcup import records
from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import staging
from kernelcup.judge.options import Options, Progress, Sandbox
from kernelcup.judge.remote import Remote
from kernelcup.problem import Problem
from kernelcup.result import Result
from kernelcup.runner import linux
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
        # Only now, so that the judge and its runners import torch side by side.
        from kernelcup.judge.run import Run

        return Run(problem, options, progress).judge(remotes, folder / "problem")


def show_only(device: str) -> None:
    """Problems make their inputs on "cuda" if there is one, so the choice is made by hiding."""
    device = device.lower()
    chosen = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
    if not chosen:
        raise UsageError(f"unknown device {device!r}: give auto, cpu, cuda or cuda:N")
    index = int(chosen[1] or 0)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        shown = str(index)
    else:
        shown = "".join(visible.split(",")[index : index + 1])
    os.environ["CUDA_VISIBLE_DEVICES"] = "" if device == "cpu" else shown


def _do(job: Any, progress: Callable[[Progress], None]) -> Any:
    if isinstance(job, str):
        show_only(job)
        from kernelcup.judge.device import describe_chosen

        return records.to_json(describe_chosen(job))
    problem, submissions, options = job
    show_only(options.device)
    return [result.to_json() for result in judge(problem, submissions, options, progress)]


def _outcome(progress: Callable[[Progress], None]) -> tuple[str, Any]:
    try:
        return "done", _do(pickle.load(sys.stdin.buffer), progress)
    except UsageError as error:
        return "problem_error" if isinstance(error, ProblemError) else "usage_error", str(error)


def _end_descendants() -> None:
    """As a subreaper the judge inherits what a runner leaves behind, daemons included."""
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()


def _stop(number: int, frame: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Nothing interrupts the clean-up.
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, _stop)
    linux.end_with_parent(signal.SIGTERM)
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    if os.getppid() != int(sys.argv[1]):
        return
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a problem prints must not mix with the answers.

    def answer(key: str, value: Any) -> None:
        print(json.dumps({key: value}), file=answers, flush=True)

    try:
        answer(*_outcome(lambda step: answer("progress", records.to_json(step))))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A caller that has its answer may send one.
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    finally:
        _end_descendants()
    sys.stdout.flush()
    os._exit(0)  # Tearing torch down takes longer than a small run.

"""The judge's one entry point."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import kernelcup
from kernelcup import records
from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge.options import Options, Progress
from kernelcup.problem import Problem
from kernelcup.result import Device, Result
from kernelcup.submission import Submission


def evaluate(
    problem: Problem,
    submissions: Sequence[Submission],
    options: Options | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> list[Result]:
    """Judges the submissions on the same inputs, alternating their calls. One result for each.

    Whatever a submission does ends in its result. Bad options raise `UsageError`, and a broken
    problem `ProblemError`. The judge is a process of its own, so the caller needs neither torch
    nor a CUDA context, and may call this from several threads: runs on one GPU take turns.
    """
    job = (problem, list(submissions), options or Options())
    return [Result.from_json(result) for result in _in_judge_process(job, progress)]


def describe_device(device: str = "auto") -> Device:
    """What `Result.device` would be, less the driver and the clocks. Takes a few seconds."""
    return records.from_json(Device, _in_judge_process(device, None))


def local_devices() -> list[str]:
    """A value of `Options.device` for each visible GPU, or just cpu."""
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        count = 0
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = min(count, sum(name not in ("", "-1") for name in visible.split(",")))
    return [f"cuda:{index}" for index in range(count)] or ["cpu"]


def _in_judge_process(job: Any, progress: Callable[[Progress], None] | None) -> Any:
    with subprocess.Popen(
        [*python_command("kernelcup.judge.process"), str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C reaches the judge once, through `terminate` below.
    ) as judge:
        assert judge.stdin and judge.stdout
        try:
            pickle.dump(job, judge.stdin)
            judge.stdin.close()
            for line in judge.stdout:
                match json.loads(line):
                    case {"progress": step} if progress:
                        progress(records.from_json(Progress, step))
                    case {"done": answer}:
                        return answer
                    case {"problem_error": message}:
                        raise ProblemError(message)
                    case {"usage_error": message}:
                        raise UsageError(message)
        except BaseException:
            judge.terminate()
            judge.wait()
            raise
    raise ProblemError(f"the judge's process died, with exit code {judge.returncode}")


def python_command(module: str) -> list[str]:
    """Runs a module of this very copy of kernelcup, with the working folder off `sys.path`.

    The copy's parent is on the path only while the package is found: in a checkout it also holds
    the default problem's task.py and reference.py.
    """
    parent = str(Path(kernelcup.__file__).resolve().parents[1])
    start = f"import sys; sys.path.insert(0, {parent!r}); import kernelcup; del sys.path[0]"
    return [sys.executable, "-P", "-c", f"{start}; import {module} as program; program.main()"]

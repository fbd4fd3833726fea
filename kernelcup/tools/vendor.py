"""Runs a submission's cases under one of NVIDIA's command-line tools."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelcup import toolkit
from kernelcup.errors import UsageError
from kernelcup.judge import Options, Progress, evaluate, local_devices
from kernelcup.problem import Problem
from kernelcup.result import Mode, Result
from kernelcup.submission import Submission

_SLOWDOWN = 10


def find_program(name: str) -> str:
    if program := toolkit.find(name):
        return program
    raise UsageError(
        f"{name} is not on PATH or in CUDA_HOME/bin; it comes with NVIDIA's CUDA toolkit"
    )


def run_under(
    command: Sequence[str],
    problem: Problem,
    submission: Submission,
    options: Options,
    progress: Callable[[Progress], None] | None = None,
) -> tuple[Result, str]:
    """Checks `options.cases`, and returns the verdict and what the tool wrote to its log."""
    name = Path(command[0]).name
    if options.device.lower() == "cpu" or local_devices() == ["cpu"]:
        raise UsageError(f"{name} needs an NVIDIA GPU, and this run has none")
    timeout_s = options.limits.timeout_s or _SLOWDOWN * problem.test_timeout
    with tempfile.NamedTemporaryFile(prefix="kernelcup-", suffix=".log") as log:
        options = dataclasses.replace(
            options,
            mode=Mode.TEST,
            wrapper=(*command, "--log-file", log.name),
            limits=dataclasses.replace(options.limits, timeout_s=timeout_s),
        )
        try:
            (result,) = evaluate(problem, [submission], options, progress)
        except UsageError:
            refuse_if_barred(name, Path(log.name).read_text(errors="replace"))
            raise
        text = Path(log.name).read_text(errors="replace")
    refuse_if_barred(name, text)
    return result, text


def refuse_if_barred(name: str, log: str) -> None:
    """Raises `UsageError` if the log says that the tool could not do its work on this machine."""
    causes = {
        "ERR_NVGPUCTRPERM": "this user may not read the GPU's counters; run as root, or load the "
        "driver with NVreg_RestrictProfilingToAdminUsers=0",
        "Device not supported": "the device, or the container's runtime, does not support it",
        "Failed to initialize": "it failed to start, as it does under gVisor or beside a debugger",
        "driver resource was unavailable": "another profiler, such as DCGM, holds the counters",
    }
    for sign, cause in causes.items():
        if line := next((line for line in log.splitlines() if sign in line), None):
            raise UsageError(f"{name} cannot run here: {cause}\n{line.strip('= ')}")

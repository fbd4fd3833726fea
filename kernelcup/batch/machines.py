"""The judges and compilers that a suite runs on."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kernelcup.batch.pipeline import Compiler, DeviceJudge, Evaluate
from kernelcup.judge import Options, Progress, Session, local_devices
from kernelcup.problem import Problem
from kernelcup.result import Result
from kernelcup.submission import Submission

_CORES_PER_JUDGE = 2  # It and its runner both poll during a timed call.
_CORES_PER_COMPILER = 2  # An extension has a .cpp and a .cu file, built side by side.


class Machines(NamedTuple):
    names: list[str]
    """Of the kinds of device."""
    judges: list[DeviceJudge]
    compilers: list[Compiler]


def remote_machines(evaluate: Evaluate, gpu: str, workers: int, options: Options) -> Machines:
    """Workers compile for themselves."""
    return Machines([gpu], [DeviceJudge(evaluate, options) for _ in range(workers)], [])


@contextlib.contextmanager
def local_machines(
    options: Options, compile_jobs: int | None, progress: Callable[[Progress], None]
) -> Iterator[Machines]:
    """A session for each device. `compile_jobs` None uses the cores that the judges leave."""
    chosen = local_devices() if options.device.lower() == "auto" else [options.device]
    with contextlib.ExitStack() as stack:
        sessions = [
            stack.enter_context(Session(None, dataclasses.replace(options, device=name), progress))
            for name in chosen
        ]
        devices = [session.describe_device() for session in sessions]
        if compile_jobs is None:  # Where the CPU is what is timed, no core is spare.
            spare = len(os.sched_getaffinity(0)) - _CORES_PER_JUDGE * len(chosen)
            compile_jobs = 0 if devices[0].type == "cpu" else spare // _CORES_PER_COMPILER
        on_cpu = dataclasses.replace(options, device="cpu")
        # Each starts its processes only once it has something to build.
        building = [
            stack.enter_context(contextlib.closing(Session(None, on_cpu)))
            for _ in range(compile_jobs)
        ]
        yield Machines(
            sorted({device.name for device in devices}),
            [DeviceJudge(_through(session), session.options) for session in sessions],
            [Compiler(session, devices[0].arch) for session in building],
        )


def _through(session: Session) -> Evaluate:
    def evaluate(problem: Problem, files: Sequence[Submission], options: Options) -> list[Result]:
        session.problem, session.options = problem, options
        return session.evaluate(files)

    return evaluate

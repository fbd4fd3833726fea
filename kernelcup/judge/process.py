"""The judge's process, which answers a `Session`.

It imports torch and then forks the judge proper, afresh for each problem and after a fault on the
GPU. So a new judge costs a CUDA context, and no import.
"""

import contextlib
import dataclasses
import gc
import importlib
import os
import select
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from kernelcup.errors import UsageError
from kernelcup.judge import launcher, staging
from kernelcup.judge.options import Options, Progress, Sandbox
from kernelcup.judge.remote import Remote
from kernelcup.judge.visibility import visible_devices
from kernelcup.problem import Problem
from kernelcup.result import Result
from kernelcup.runner import linux
from kernelcup.runner.fork_server import end_descendants
from kernelcup.submission import Submission

_RESTART = 75
"""The exit code by which a judge asks for a successor."""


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
    from kernelcup.judge.run import Run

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


def _serve(connection: Connection) -> None:
    """Returns when this judge is to be replaced."""
    from kernelcup.judge.device import describe_chosen

    while True:
        answer: Any
        try:
            match connection.recv():
                case ("restart",):
                    return connection.send(None)
                case "describe", device:
                    answer = describe_chosen(device)
                case "evaluate", problem, options, submissions:
                    answer = judge(problem, submissions, options, connection.send)
        except UsageError as error:
            answer = error
        connection.send(answer)
        if not _release_gpu():
            return None


def _release_gpu() -> bool:
    """False if the context is spoiled, as a checker can leave it after a malformed output."""
    import torch

    gc.unfreeze()
    gc.collect()
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


def _be_judge(connection: Connection) -> NoReturn:
    code = 0
    try:
        linux.end_with_parent(signal.SIGTERM)
        _serve(connection)
        code = _RESTART
    except (KeyboardInterrupt, EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        sys.stdout.flush()
        os._exit(code)  # Tearing torch down takes longer than a small run.


def _run_judge(connection: Connection) -> int:
    """Returns its exit code, and ends it if the caller goes or this process is told to stop."""
    alive, held_by_judge = os.pipe()
    pid = os.fork() or _be_judge(connection)
    os.close(held_by_judge)
    hang_ups = select.poll()
    for descriptor in (alive, connection.fileno()):
        hang_ups.register(descriptor, select.POLLHUP)
    try:
        hang_ups.poll()
    finally:
        os.close(alive)
        os.kill(pid, signal.SIGTERM)
        _, status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(status)


def _stop(number: int, frame: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Nothing interrupts the clean-up.
    raise KeyboardInterrupt


def main() -> None:
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    connection, sandbox = Connection(int(sys.argv[1])), sys.argv[2]
    os.set_inheritable(connection.fileno(), False)
    code = _RESTART
    signal.signal(signal.SIGTERM, _stop)
    try:
        if sandbox:  # First, so that the two import torch side by side.
            launcher.fork_server(sandbox != Sandbox.OFF, {})
        importlib.import_module("kernelcup.judge.run")
        while code == _RESTART:
            code = _run_judge(connection)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except KeyboardInterrupt:
        pass
    finally:
        end_descendants()
    os._exit(code if code >= 0 else 128 - code)

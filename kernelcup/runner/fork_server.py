"""Imports torch once, and forks a fresh process for each runner. Its client is `judge.launcher`.

It never touches CUDA or a submission, so no runner inherits anything from another.
"""

import contextlib
import dataclasses
import gc
import importlib
import os
import pickle
import socket
import sys
import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from kernelcup.runner import linux
from kernelcup.runner.sandbox import supervisor
from kernelcup.runner.sandbox.policy import Policy

MAX_MESSAGE_BYTES = 1 << 20
PROGRAM = "kernelcup.runner.program"


@dataclass(frozen=True)
class Launch:
    """It comes with descriptors: the log, the runner's two sockets, and the sandbox's if any."""

    folder: Path
    environment: dict[str, str]
    policy: Policy | None
    command: tuple[str, ...] = ()
    """Starts the runner afresh, in place of the fork, as a tool such as a profiler must."""


def import_for_good(module: str) -> None:
    """Keeps the garbage collector off its objects, which saves a fifth of torch's import."""
    gc.disable()
    importlib.import_module(module)
    gc.freeze()
    gc.enable()


def end_descendants() -> None:
    """A subreaper inherits what its children leave behind, daemons included."""
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()


def _be_runner(control: socket.socket, launch: Launch, descriptors: Sequence[int]) -> NoReturn:
    log, *sockets = descriptors[:3]

    def run() -> NoReturn:
        if launch.command:
            os.execvp(launch.command[0], [*launch.command, *map(str, sockets)])
        sys.argv[1:] = map(str, sockets)
        sys.modules[PROGRAM].main()
        os._exit(0)

    try:
        linux.end_with_parent()
        os.setsid()
        control.send(pickle.dumps(os.getpid()))  # Only now is there a group to kill.
        control.close()
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        os.chdir(launch.folder)
        os.environ.clear()
        os.environ.update(launch.environment)
        tempfile.tempdir = None
        if not launch.policy:
            run()
        policy = dataclasses.replace(launch.policy, status_descriptor=descriptors[3])
        supervisor.supervise(policy, run)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _has_exited(pid: int) -> bool:
    """Does not reap the process, so that its group's id stays in use until the judge is done."""
    return bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))


def _serve(control: socket.socket) -> None:
    runners = set()
    while True:
        message, descriptors, *_ = socket.recv_fds(control, MAX_MESSAGE_BYTES, 4)
        if not message:
            return
        match pickle.loads(message):
            case Launch() as launch:
                runners.add(os.fork() or _be_runner(control, launch, descriptors))
                for descriptor in descriptors:
                    os.close(descriptor)
            case "poll", pid:
                control.send(pickle.dumps(_has_exited(pid)))
            case "reap", pid:
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                runners.remove(pid)
                if not runners:
                    end_descendants()
                control.send(pickle.dumps(code))


def main() -> None:
    if sys.argv[-1] == "--for-sandbox":
        supervisor.protect_executable()
        os.execv(sys.executable, sys.orig_argv[:-1])
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    import_for_good(PROGRAM)
    with contextlib.suppress(ConnectionError):
        _serve(socket.socket(fileno=int(sys.argv[1])))
    end_descendants()
    os._exit(0)  # Tearing torch down takes longer than a small run.

"""The judge's process, which answers a `Session`.

It imports torch and then forks the judge proper, afresh for each problem and after a fault on the
GPU. So a new judge costs a CUDA context, and no import.
"""

import os
import select
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from kernelcup.errors import UsageError
from kernelcup.judge import launcher
from kernelcup.judge.options import Sandbox
from kernelcup.judge.requests import ImportFailed
from kernelcup.runner import linux
from kernelcup.runner.fork_server import end_descendants, import_for_good

_RESTART = 75
"""The exit code by which a judge asks for a successor."""


def _serve(connection: Connection) -> None:
    """Returns when this judge is to be replaced."""
    from kernelcup.judge.process import Judge

    judge = Judge(connection.send)
    try:
        while True:
            request, *arguments = connection.recv()
            if request == "restart":
                return connection.send(None)
            try:
                connection.send(getattr(judge, request)(*arguments))
            except (UsageError, ImportFailed) as error:
                connection.send(error)
            if not judge.rest():
                return None
    finally:
        judge.release()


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


def _stop_again(unraisable: Any) -> None:
    """A finalizer swallows what is raised in it, and `_stop` may have struck in one."""
    if unraisable.exc_type is not KeyboardInterrupt:
        return sys.__unraisablehook__(unraisable)
    signal.signal(signal.SIGALRM, _stop)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    return None


def main() -> None:
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    connection, sandbox = Connection(int(sys.argv[1])), sys.argv[2]
    os.set_inheritable(connection.fileno(), False)
    # With one connection the judge's work would wait behind the watch that is waiting for it.
    os.environ.pop("CUDA_DEVICE_MAX_CONNECTIONS", None)
    code = _RESTART
    signal.signal(signal.SIGTERM, _stop)
    sys.unraisablehook = _stop_again
    try:
        if sandbox:  # First, so that the two import torch side by side.
            launcher.fork_server(sandbox != Sandbox.OFF, {})
        import_for_good("kernelcup.judge.process")
        while code == _RESTART:
            code = _run_judge(connection)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except KeyboardInterrupt:
        pass
    finally:
        end_descendants()
    os._exit(code if code >= 0 else 128 - code)

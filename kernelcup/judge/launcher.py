"""Starts runners, through a fork server that has imported torch already."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from multiprocessing.connection import wait
from typing import Any

from kernelcup.errors import UsageError
from kernelcup.judge import isolation
from kernelcup.judge.interpreter import python_command
from kernelcup.runner.fork_server import MAX_MESSAGE_BYTES, Launch

_MAX_SERVERS = 4


class ForkServer:
    """It ends, and its runners with it, once nothing refers to it."""

    def __init__(self, sandboxed: bool, variables: Mapping[str, str]) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [*python_command("kernelcup.runner.fork_server"), str(theirs.fileno())]
        with theirs:
            # A fork can read the environment that its parent was started with.
            self._process = subprocess.Popen(
                command + ["--for-sandbox"] * sandboxed,
                env=environment(sandboxed, variables),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        """It sends nothing unasked, so its socket is readable only once it has ended."""
        return self._control.fileno() >= 0 and not wait([self._control], 0)

    def start(self, launch: Launch, descriptors: Sequence[int]) -> "Process":
        if (pid := self.ask(launch, descriptors, if_dead=None)) is None:
            raise UsageError("no runner can be started, since their fork server has died")
        return Process(self, pid)

    def ask(self, request: Any, descriptors: Sequence[int] = (), *, if_dead: Any) -> Any:
        try:
            socket.send_fds(self._control, [pickle.dumps(request)], descriptors)
            return pickle.loads(self._control.recv(MAX_MESSAGE_BYTES))
        except (OSError, EOFError):
            self._control.close()
            return if_dead
        except BaseException:  # Its answer would be taken for that of the next request.
            self._control.close()
            raise


class Process:
    """A runner, or the supervisor of its sandbox. Linux kills it if its fork server dies."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server, self._pid = server, pid
        self.returncode: int | None = None
        """Set by `wait`."""

    def has_exited(self) -> bool:
        if self.returncode is not None:
            return True
        return self._server.ask(("poll", self._pid), if_dead=True)

    def signal_group(self, how: signal.Signals) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, how)

    def wait(self) -> None:
        self.returncode = self._server.ask(("reap", self._pid), if_dead=-signal.SIGKILL)


_servers: dict[tuple[Any, ...], ForkServer] = {}


def fork_server(sandboxed: bool, variables: Mapping[str, str]) -> ForkServer:
    """A submission's own variables may steer torch's import, so each set of them has a server."""
    key = sandboxed, *sorted(variables.items())
    server = _servers.pop(key, None)
    _servers[key] = server if server and server.is_alive else ForkServer(sandboxed, variables)
    if len(_servers) > _MAX_SERVERS:
        del _servers[next(iter(_servers))]
    return _servers[key]


def environment(sandboxed: bool, variables: Mapping[str, str]) -> dict[str, str]:
    inherited = isolation.environment() if sandboxed else os.environ
    return {**inherited, "PYTHONUNBUFFERED": "1", **variables}

"""What a server or a worker sets up and checks before it takes any job."""

import contextlib
import fcntl
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from kernelcup import judge
from kernelcup.board.database import default_home
from kernelcup.board.store import Store
from kernelcup.errors import UsageError
from kernelcup.judge import Sandbox
from kernelcup.judge.parameters import validate_cases
from kernelcup.server import served
from kernelcup.server.competition import NAME_PATTERN, Competition
from kernelcup.server.devices import named_devices
from kernelcup.server.task import WorkerConfig
from kernelcup.server.workers import Workers
from kernelcup.submission import Submission


def checked_competition(store: Store, given: Path | None) -> Competition:
    """A broken problem would otherwise fail every upload, three times each."""
    competition = served.competition_of(store, given)
    for hosted in competition.problems:
        validate_cases(hosted.problem)
        if hosted.baseline_file:
            Submission.read(hosted.baseline_file)
    return competition


def worker_configs(
    device: str, gpu: str | None, allow_weak_sandbox: bool, competition: Competition | None = None
) -> list[WorkerConfig]:
    """One for each device. The store and the competition's files are hidden from uploads."""
    if gpu and not re.fullmatch(NAME_PATTERN, gpu, re.ASCII):
        raise UsageError("--gpu takes only letters, digits and . _ -")
    if not allow_weak_sandbox and (gaps := judge.sandbox_gaps()):
        raise UsageError(
            f"the sandbox on this machine lacks: {', '.join(gaps)}. Uploads would not be confined;"
            " if you trust everyone with a token, pass --allow-weak-sandbox"
        )
    hidden = [default_home()]
    for hosted in competition.problems if competition else ():
        hidden += filter(None, (hosted.problem.folder, hosted.baseline_file))
    sandbox = Sandbox.ON if allow_weak_sandbox else Sandbox.REQUIRED
    return [
        WorkerConfig(option, name, sandbox, tuple(hidden))
        for option, name in named_devices(device, gpu).items()
    ]


def missing_gpus(competition: Competition, workers: Workers) -> Iterator[str]:
    """A warning for each kind of GPU that a problem names and no worker will ever have."""
    here = ", ".join(sorted(set(workers.present())))
    for gpu in sorted({gpu for hosted in competition.problems for gpu in hosted.gpus}):
        if not workers.can_run(gpu):
            yield f"uploads for {gpu} will be refused: this machine has {here} (see --gpu)"


@contextlib.contextmanager
def lock_store(home: Path) -> Iterator[None]:
    with (home / "server.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another server is using the store in {home}") from None
        yield


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(f"cannot listen on {address}, port {port}: {error.strerror}") from None
    # Inherited by connections. Without it each reply on a kept one waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

"""`kernelcup serve` and `kernelcup worker`."""

import contextlib
import fcntl
import logging
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import judge
from kernelcup.board.database import default_home
from kernelcup.cli import arguments, hints
from kernelcup.cli.board_tables import cell
from kernelcup.cli.terminal import console
from kernelcup.errors import UsageError
from kernelcup.judge import Limits, Options, Sampling, Sandbox
from kernelcup.server.competition import DEFAULT_FILE, NAME_PATTERN, Competition, load_competition
from kernelcup.server.devices import named_devices
from kernelcup.server.job_service import JobService
from kernelcup.server.schema import open_store
from kernelcup.server.task import WorkerConfig
from kernelcup.server.workers import LocalWorkers, Workers

CompetitionFlag = Annotated[
    Path | None,
    typer.Option("--competition", metavar="FILE", help="Default: the four built-in problems."),
]
DevicesFlag = Annotated[str, typer.Option("--device", help="auto (every GPU), cpu or cuda:N.")]
GpuFlag = Annotated[
    str | None,
    typer.Option("--gpu", help="The competition's name for these GPUs. Default: such as H100."),
]
WeakSandboxFlag = Annotated[
    bool, typer.Option("--allow-weak-sandbox", help="Run uploads though the sandbox has gaps here.")
]
_BROKER = typer.Option(
    "--broker", metavar="URL", envvar="KERNELCUP_BROKER", help="The fleet's Redis, as redis://…"
)


def command(
    competition_file: CompetitionFlag = None,
    address: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    broker: Annotated[str | None, _BROKER] = None,
    lease: Annotated[
        float, typer.Option(min=1, help="Seconds of silence after which a fleet worker is lost.")
    ] = 60,
    device: DevicesFlag = "auto",
    gpu: GpuFlag = None,
    allow_weak_sandbox: WeakSandboxFlag = False,
    budget: arguments.BudgetFlag = Sampling.budget_s,
    timeout: arguments.TimeoutFlag = Limits.timeout_s,
    max_memory: arguments.MemoryFlag = Limits.memory_mb,
    max_processes: arguments.ProcessesFlag = Limits.processes,
    max_file: arguments.FileSizeFlag = Limits.file_mb,
    max_log: arguments.LogSizeFlag = Limits.log_mb,
    max_output: arguments.OutputSizeFlag = Limits.output_mb,
) -> None:
    """Host a competition: the API, the pages, the queue and a worker for each local GPU."""
    with arguments.needs_extra("server"):
        from kernelcup.server.web.app import run
        from kernelcup.server.web.service import CompetitionService
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    competition = load_competition(competition_file or DEFAULT_FILE)
    home = default_home()
    store = open_store(home)
    limits = Limits(timeout, max_memory, max_processes, max_file, max_log, max_output)
    jobs = JobService(
        store, competition, Options(limits=limits, sampling=Sampling(budget_s=budget))
    )
    with _only_server(home), _listen(address, port) as listener:
        workers: Workers
        if broker:
            with arguments.needs_extra("fleet"):
                from kernelcup.server.dispatcher import Dispatcher
                from kernelcup.server.fleet import Fleet
            workers = Dispatcher(jobs, Fleet(broker), lease)
        else:
            folders = [hosted.problem.folder for hosted in competition.problems]
            workers = LocalWorkers(jobs, _worker_configs(device, gpu, allow_weak_sandbox, *folders))
            _warn_of_missing_gpus(competition, workers)
        shown = f"[{address}]" if ":" in address else address
        url = f"http://{shown}:{listener.getsockname()[1]}"
        out = console()
        out.print(cell(f"Serving {competition.name} at {url}", "bold"), soft_wrap=True)
        out.print(cell(f"The store is in {home}. To give someone a token:"), soft_wrap=True)
        out.print(
            cell(f"  {hints.command('admin', 'add-user', 'NAME', home=home)}"), soft_wrap=True
        )
        with contextlib.suppress(KeyboardInterrupt):
            run(CompetitionService(store, competition, workers), listener)


def worker(
    broker: Annotated[str, _BROKER],
    device: DevicesFlag = "auto",
    gpu: GpuFlag = None,
    allow_weak_sandbox: WeakSandboxFlag = False,
) -> None:
    """Run a server's jobs on this machine, one at a time for each card."""
    with arguments.needs_extra("fleet"):
        from kernelcup.server.fleet import Fleet
        from kernelcup.server.fleet_worker import run_workers
    Fleet(broker)  # A bad address is named before any process starts.
    configs = _worker_configs(device, gpu, allow_weak_sandbox)
    for config in configs:
        console().print(f"Taking {config.gpu} jobs on {config.device}")
    run_workers(broker, configs)


def _worker_configs(
    device: str, gpu: str | None, allow_weak: bool, *private: Path
) -> list[WorkerConfig]:
    if gpu and not re.fullmatch(NAME_PATTERN, gpu, re.ASCII):
        raise UsageError("--gpu takes only letters, digits and . _ -")
    if not allow_weak and (gaps := judge.sandbox_gaps()):
        raise UsageError(
            f"the sandbox on this machine lacks: {', '.join(gaps)}. Uploads would not be confined;"
            " if you trust everyone with a token, pass --allow-weak-sandbox"
        )
    sandbox = Sandbox.ON if allow_weak else Sandbox.REQUIRED
    return [
        WorkerConfig(option, name, sandbox, (default_home(), *private))
        for option, name in named_devices(device, gpu).items()
    ]


def _warn_of_missing_gpus(competition: Competition, workers: Workers) -> None:
    wanted = {gpu for hosted in competition.problems for gpu in hosted.gpus}
    for gpu in sorted(gpu for gpu in wanted if not workers.can_run(gpu)):
        here = ", ".join(sorted(set(workers.present())))
        logging.warning(
            "uploads for %s will be refused: this machine has %s (see --gpu)", gpu, here
        )


@contextlib.contextmanager
def _only_server(home: Path) -> Iterator[None]:
    with (home / "server.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another server is using the store in {home}") from None
        yield


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(f"cannot listen on {address}, port {port}: {error.strerror}") from None
    # Inherited by connections. Without it each reply on a kept one waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

"""`kernelcup serve` and `kernelcup worker`."""

import contextlib
import logging
from typing import Annotated

import typer

from kernelcup.board.database import default_home
from kernelcup.cli import arguments, hints
from kernelcup.cli.board_arguments import CompetitionFlag
from kernelcup.cli.board_tables import cell
from kernelcup.cli.terminal import console
from kernelcup.judge import Limits, Options, Sampling
from kernelcup.server import served, startup
from kernelcup.server.job_service import JobService
from kernelcup.server.organiser import notices
from kernelcup.server.schema import open_store
from kernelcup.server.workers import LocalWorkers, Workers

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
        from kernelcup.server.web.app import create_server
        from kernelcup.server.web.service import CompetitionService
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    home = default_home()
    store = open_store(home)
    competition = startup.checked_competition(store, competition_file)
    limits = Limits(timeout, max_memory, max_processes, max_file, max_log, max_output)
    jobs = JobService(
        store, competition, Options(limits=limits, sampling=Sampling(budget_s=budget))
    )
    with startup.lock_store(home), startup.listen(address, port) as listener:
        workers: Workers
        if broker:
            with arguments.needs_extra("fleet"):
                from kernelcup.server.dispatcher import Dispatcher
                from kernelcup.server.fleet import Fleet
            workers = Dispatcher(jobs, Fleet(broker), lease)
        else:
            configs = startup.worker_configs(device, gpu, allow_weak_sandbox, competition)
            workers = LocalWorkers(jobs, configs)
        served.remember(store, competition)
        for notice in (*startup.missing_gpus(competition, workers), *notices(store, competition)):
            logging.warning("%s", notice)
        shown = f"[{address}]" if ":" in address else address
        url = f"http://{shown}:{listener.getsockname()[1]}"
        out = console()
        out.print(cell(f"Serving {competition.name} at {url}", "bold"), soft_wrap=True)
        out.print(cell(f"The store is in {home}. To give someone a token:"), soft_wrap=True)
        out.print(
            cell(f"  {hints.command('admin', 'add-user', 'NAME', home=home)}"), soft_wrap=True
        )
        with contextlib.suppress(KeyboardInterrupt):
            create_server(CompetitionService(store, competition, workers)).run([listener])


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
    configs = startup.worker_configs(device, gpu, allow_weak_sandbox)
    for config in configs:
        console().print(f"Taking {config.gpu} jobs on {config.device}")
    run_workers(broker, configs)

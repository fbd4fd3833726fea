"""`kernelcup submit`: to the local store, or to a server."""

import getpass
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelcup.board import names
from kernelcup.board.database import default_home
from kernelcup.board.model import Details, JobStatus
from kernelcup.board.reader import Reader, StoreReader, find_problem
from kernelcup.board.store import Store
from kernelcup.cli import arguments, ranked
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.board_tables import note
from kernelcup.cli.show import describe_job
from kernelcup.cli.terminal import console, live_progress
from kernelcup.entries import defaults, selection
from kernelcup.entries.judging import Candidate
from kernelcup.entries.neighbours import with_neighbours
from kernelcup.entries.selection import Work
from kernelcup.entries.sources import USUAL_MODULES, staged_modules
from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import Limits, Progress, Sampling
from kernelcup.result import Mode
from kernelcup.submission import Submission

if TYPE_CHECKING:
    from kernelcup.server.client import RemoteReader

_POLL_S = 0.5
_PATIENCE_S = 120
"""How long a server may stay unreachable while a submission waits there."""


def command(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Default: the shipped entries.")
    ] = None,
    problem: arguments.ProblemFlag = None,
    further: flags.WithFlag = None,
    user: Annotated[
        str | None,
        typer.Option(metavar="NAME", envvar="KERNELCUP_USER", help="Default: your login name."),
    ] = None,
    server: flags.ServerFlag = None,
    token: flags.TokenFlag = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the server's GPUs.")
    ] = None,
    mode: Annotated[
        Mode, typer.Option(case_sensitive=False, help="On a server. Only leaderboard is ranked.")
    ] = Mode.LEADERBOARD,
    device: arguments.DeviceFlag = "auto",
    timer: arguments.TimerFlag = None,
    sandbox: flags.SandboxFlag = True,
    as_json: arguments.JsonFlag = False,
    budget: arguments.BudgetFlag = Sampling.budget_s,
    precision: arguments.PrecisionFlag = Sampling.precision,
    min_calls: arguments.MinCallsFlag = Sampling.min_calls,
    max_calls: arguments.MaxCallsFlag = None,
    timeout: arguments.TimeoutFlag = None,
    max_memory: arguments.MemoryFlag = Limits.memory_mb,
    max_processes: arguments.ProcessesFlag = Limits.processes,
    max_file: arguments.FileSizeFlag = Limits.file_mb,
    max_log: arguments.LogSizeFlag = Limits.log_mb,
    max_output: arguments.OutputSizeFlag = Limits.output_mb,
) -> None:
    """Check and time files on secret seeds, store the results and rank them."""
    submissions = [defaults.read_submission(path) for path in files or ()]
    if further and not submissions:
        raise UsageError("--with adds to an entry, so name one")
    reader: Reader
    if server:
        from kernelcup.server.client import RemoteReader

        if timer:
            raise UsageError("--timer does not go with --server: its machines choose their own")
        if not submissions:
            raise UsageError("name a file to send to the server")
        submissions = [_completed(each, _staged(each, problem), further) for each in submissions]
        reader = remote = RemoteReader(server, token)
        outcomes = _on_server(remote, submissions, problem, gpu, mode)
    elif mode is not Mode.LEADERBOARD:
        raise UsageError(f"--mode {mode} needs --server; here, use `kernelcup eval --mode {mode}`")
    else:
        store = Store(default_home())
        if submissions:
            work = _grouped(store, submissions, problem, names.user_name(_user(user)), further)
        else:
            work = selection.shipped_work(store, problem, device, ranked.skip)
        options = ranked.judge_options(
            device,
            timer,
            sandbox,
            arguments.sampling(budget, precision, min_calls, max_calls),
            Limits(timeout, max_memory, max_processes, max_file, max_log, max_output),
        )
        reader, outcomes = StoreReader(store), ranked.run_here(store, work, options, as_json)
    ranked.report(reader, outcomes, as_json, single=len(submissions) == 1, server=server)


def _user(flag: str | None) -> str:
    try:
        return getpass.getuser() if flag is None else flag
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


def _staged(submission: Submission, flag: str | None) -> Collection[str]:
    """The modules of the server's problem, which need not be on this machine."""
    try:
        return staged_modules(defaults.problem_for(submission, flag))
    except ProblemError:
        return USUAL_MODULES


def _completed(
    submission: Submission, provided: Collection[str], further: list[Path] | None
) -> Submission:
    whole, left_out = with_neighbours(submission, provided, further or ())
    if whole.files:
        taken = note(f"{whole.name} goes with {', '.join(whole.files)}")
        console(stderr=True).print(taken, soft_wrap=True)
    for name in left_out:
        ranked.skip(name, f"{whole.name} names it, but data goes only by --with")
    return whole


def _grouped(
    store: Store,
    submissions: list[Submission],
    flag: str | None,
    user: str,
    further: list[Path] | None,
) -> Work:
    """Consecutive files for one problem run together, so results come in the files' order."""
    work: Work = []
    for submission in submissions:
        problem = defaults.problem_for(submission, flag, lambda name: find_problem(store, name))
        if not problem.gpu.benchmarks:
            raise UsageError(f"{problem.name} has no benchmarks, so nothing can be ranked")
        if not work or work[-1][0].folder != problem.folder:
            work.append((problem, []))
        work[-1][1].append(
            Candidate(user, _completed(submission, staged_modules(problem), further))
        )
    return work


def _on_server(
    remote: "RemoteReader",
    submissions: list[Submission],
    flag: str | None,
    gpu: str | None,
    mode: Mode,
) -> Iterator[Details]:
    for submission in submissions:
        yield _wait(remote, remote.upload(submission, flag, gpu, mode))


def _wait(remote: "RemoteReader", job: JobStatus) -> Details:
    from kernelcup.server.client import ServerUnreachableError

    told, last_heard = "", time.monotonic()
    with live_progress() as progress:
        while True:
            if (state := f"submission {job.id} is {describe_job(job)}") != told:
                progress(Progress(told := state, notice=True))
                progress(Progress("waiting; after Ctrl-C the submission stays in the queue"))
            time.sleep(_POLL_S)
            try:
                details, last_heard = remote.details(job.id), time.monotonic()
            except ServerUnreachableError:
                if time.monotonic() - last_heard > _PATIENCE_S:
                    raise
                continue
            if details.job is None or details.job.is_over:
                return details
            job = details.job

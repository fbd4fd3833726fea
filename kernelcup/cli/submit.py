"""`kernelcup submit` and `kernelcup rejudge`."""

import getpass
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelcup import shipped
from kernelcup.board import comparison, devices, judging, names
from kernelcup.board.database import StoreError, default_home
from kernelcup.board.judging import Candidate
from kernelcup.board.model import Details, JobStatus
from kernelcup.board.reader import Reader, StoreReader, find_problem
from kernelcup.board.store import Store
from kernelcup.cli import arguments
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.board_tables import cell, describe_change, note
from kernelcup.cli.report import print_report
from kernelcup.cli.show import describe_job, details_json
from kernelcup.cli.terminal import console, live_progress, print_error, print_json
from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import Limits, Options, Progress, Sampling, Sandbox
from kernelcup.problem import Problem
from kernelcup.result import Mode
from kernelcup.submission import Submission
from kernelcup.units import format_margin, format_time

if TYPE_CHECKING:
    from kernelcup.board.remote import RemoteReader

_POLL_S = 0.5
_PATIENCE_S = 120
"""How long a server may stay unreachable while a submission waits there."""

Work = list[tuple[Problem, list[Candidate]]]


def command(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Default: the shipped entries.")
    ] = None,
    problem: arguments.ProblemFlag = None,
    user: Annotated[
        str | None, typer.Option(envvar="KERNELCUP_USER", help="Default: your login name.")
    ] = None,
    server: flags.ServerFlag = None,
    token: flags.TokenFlag = None,
    gpu: Annotated[str | None, typer.Option(help="Which of the server's GPUs.")] = None,
    device: arguments.DeviceFlag = "auto",
    sandbox: flags.SandboxFlag = True,
    as_json: arguments.JsonFlag = False,
    budget: arguments.BudgetFlag = Sampling.budget_s,
    precision: arguments.PrecisionFlag = Sampling.precision,
    min_calls: arguments.MinCallsFlag = Sampling.min_calls,
    max_calls: arguments.MaxCallsFlag = Sampling.max_calls,
    timeout: arguments.TimeoutFlag = None,
    max_memory: arguments.MemoryFlag = Limits.memory_mb,
    max_processes: arguments.ProcessesFlag = Limits.processes,
    max_file: arguments.FileSizeFlag = Limits.file_mb,
    max_log: arguments.LogSizeFlag = Limits.log_mb,
    max_output: arguments.OutputSizeFlag = Limits.output_mb,
) -> None:
    """Check and time files on secret seeds, store the results and rank them."""
    submissions = [Submission.read(path) for path in files or ()]
    reader: Reader
    if server:
        from kernelcup.board.remote import RemoteReader

        if not submissions:
            raise UsageError("name a file to send to the server")
        reader = remote = RemoteReader(server, token)
        outcomes = _on_server(remote, submissions, problem, gpu)
    else:
        store = Store(default_home())
        if submissions:
            work = _grouped(store, submissions, problem, names.user_name(_user(user)))
        else:
            work = _shipped(store, problem, device)
        options = _options(
            device,
            sandbox,
            Sampling(budget, precision, min(min_calls, max_calls), max_calls),
            Limits(timeout, max_memory, max_processes, max_file, max_log, max_output),
        )
        reader, outcomes = StoreReader(store), _here(store, work, options, as_json)
    _finish(reader, outcomes, as_json, single=len(submissions) == 1)


def rejudge(
    problem: flags.ProblemArgument = None,
    ids: Annotated[
        list[int] | None, typer.Option("--id", help="Just this entry, even if it is up to date.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Those that are up to date too.")] = False,
    device: arguments.DeviceFlag = "auto",
    sandbox: flags.SandboxFlag = True,
    as_json: arguments.JsonFlag = False,
    budget: arguments.BudgetFlag = Sampling.budget_s,
) -> None:
    """Run stored entries on their problem as it is now. The old results are kept."""
    store = Store(default_home())
    chosen = list(store.entries(ids or []))
    stored = chosen if ids else StoreReader(store, "any").boards(None)[0]
    work: Work = []
    for wanted in [problem] if problem else dict.fromkeys(each.problem for each in stored):
        try:
            current = find_problem(store, wanted)
        except ProblemError as error:
            if problem or ids:
                raise
            _skip(wanted, str(error))
            continue
        if strays := [entry.id for entry in chosen if problem and entry.problem != current.name]:
            raise UsageError(f"submission {strays[0]} is not for {current.name}")
        own = [entry.id for entry in chosen if entry.problem == current.name]
        due = own or (store.entry_ids(current.name) if every else judging.outdated(store, current))
        work.append((current, _runnable(list(_stored_candidates(store, due)), current, device)))
    if not (as_json or any(candidates for _, candidates in work)):
        console().print("There is nothing to rejudge.")
    options = _options(device, sandbox, Sampling(budget_s=budget), Limits())
    _finish(StoreReader(store), _here(store, work, options, as_json), as_json, single=False)


def _user(flag: str | None) -> str:
    try:
        return getpass.getuser() if flag is None else flag
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


def _options(device: str, sandbox: bool, sampling: Sampling, limits: Limits) -> Options:
    return Options(
        mode=Mode.LEADERBOARD,
        device=device,
        sandbox=Sandbox.ON if sandbox else Sandbox.OFF,
        hidden=(default_home(),),
        sampling=sampling,
        limits=limits,
    )


def _grouped(store: Store, submissions: list[Submission], flag: str | None, user: str) -> Work:
    """Neighbours that are for one problem run together, so results come in the files' order."""
    work: Work = []
    for submission in submissions:
        wanted = flag or submission.directive("leaderboard") or shipped.DEFAULT_PROBLEM
        problem = find_problem(store, wanted)
        if not problem.gpu.benchmarks:
            raise UsageError(f"{problem.name} has no benchmarks, so nothing can be ranked")
        if not work or work[-1][0].folder != problem.folder:
            work.append((problem, []))
        work[-1][1].append(Candidate(user, submission))
    return work


def _shipped(store: Store, flag: str | None, device: str) -> Work:
    problems = [find_problem(store, name) for name in ([flag] if flag else shipped.problem_names())]
    if flag and not judging.shipped_candidates(problems[0].name):
        raise UsageError(f"no entries are shipped for {problems[0].name}; name a file")
    return [(p, _runnable(judging.shipped_candidates(p.name), p, device)) for p in problems]


def _stored_candidates(store: Store, ids: Sequence[int]) -> Iterator[Candidate]:
    for entry in store.entries(list(ids)):
        if store.blob(entry.source_sha256) is None:
            _skip(f"submission {entry.id}", "it was imported without its source")
        else:
            yield Candidate(entry.user, store.submission(entry), entry.id)


def _runnable(candidates: list[Candidate], problem: Problem, device: str) -> list[Candidate]:
    kept = []
    for candidate in candidates:
        if reason := devices.unmet_need(candidate.submission, device):
            _skip(f"{candidate.submission.name} for {problem.name}", reason)
        else:
            kept.append(candidate)
    return kept


def _skip(what: str, reason: str) -> None:
    console(stderr=True).print(cell(f"skipped {what}: {reason}", "yellow"), soft_wrap=True)


def _here(store: Store, work: Work, options: Options, as_json: bool) -> Iterator[Details]:
    for problem, candidates in work:
        for sitting in judging.sittings(candidates):
            with live_progress() as progress:
                judged = judging.judge_together(problem, sitting, options, progress)
            try:
                ids = judging.record(store, problem, judged)
            except StoreError as error:
                for each in () if as_json else judged:
                    print_report(each.result)
                raise StoreError(f"this run was not stored: {error}") from None
            yield from map(StoreReader(store).details, ids)


def _on_server(
    remote: "RemoteReader", submissions: list[Submission], flag: str | None, gpu: str | None
) -> Iterator[Details]:
    name = Path(flag).resolve().name if flag and Path(flag).is_dir() else flag
    for submission in submissions:
        yield _wait(remote, remote.upload(submission, name, gpu))


def _wait(remote: "RemoteReader", job: JobStatus) -> Details:
    from kernelcup.board.remote import ServerUnreachableError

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


def _finish(reader: Reader, outcomes: Iterator[Details], as_json: bool, single: bool) -> None:
    done: list[Details] = []
    for details in outcomes:
        if details.job and details.job.error:
            print_error(f"submission {details.entry.id} got no result: {details.job.error}")
        elif not as_json:
            _print_outcome(reader, details, first=not done, in_full=single)
        done.append(details)
    if as_json:
        documents = [details_json(details) for details in done]
        print_json(documents[0] if single else documents)
    elif done and not single:
        hint = "`kernelcup board --all --cases` compares them; `kernelcup show ID` has more."
        console().print("", note(hint), sep="\n")
    if not all(each.entry.runs and each.entry.runs[-1].result.passed for each in done):
        raise typer.Exit(1)


def _print_outcome(reader: Reader, details: Details, first: bool, in_full: bool) -> None:
    out, entry, placing = console(), details.entry, details.placing
    if not first:
        out.print()
    result = entry.runs[-1].result
    if in_full or not result.score_s:
        print_report(result)
    else:
        high = result.estimate.interval[1]
        score = f"{format_time(result.score_s)} {format_margin(result.score_s, high)}"
        out.print(cell(f"{entry.file} on {entry.problem}: passed, {score}"))
        for warning in result.warnings:
            out.print(cell(f"warning: {warning}", "yellow"))
    stored = f"Stored as {entry.id} for {entry.user}"
    if not placing.rank:
        out.print(cell(f"{stored}; it is not ranked.", "bold"))
        return
    rank = f"rank {placing.rank} of {placing.users}"
    standing = rank if placing.is_best else f"not your best; alone it would be {rank}"
    out.print(cell(f"{stored}: {standing}.", "bold"))
    if placing.previous_id:
        before, now = comparison.comparable_runs(reader.details(placing.previous_id).entry, entry)
        change = comparison.compare_runs(before, now)
        best = f"{placing.previous_id}, {format_time(change.score.a_s)}"
        out.print(f"Against your best before it (id {best}): {describe_change(change.score)}.")
        verdicts = [case.verdict.value for case in change.cases]
        counts = f"faster on {verdicts.count('faster')}, slower on {verdicts.count('slower')}"
        hint = f"see `kernelcup compare {placing.previous_id} {entry.id}`"
        out.print(note(f"Of {len(verdicts)} cases, {counts}; {hint}."))

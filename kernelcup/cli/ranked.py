"""What `submit` and `rejudge` share: running for the board, and telling how it went."""

from collections.abc import Iterator

import typer

from kernelcup.board import comparison
from kernelcup.board.database import StoreError, default_home
from kernelcup.board.model import Details
from kernelcup.board.reader import Reader, StoreReader
from kernelcup.board.store import Store
from kernelcup.cli import hints
from kernelcup.cli.board_tables import cell, describe_change, note
from kernelcup.cli.report import print_report
from kernelcup.cli.show import details_json
from kernelcup.cli.terminal import console, live_progress, print_error, print_json
from kernelcup.entries import judging
from kernelcup.entries.selection import Work
from kernelcup.judge import Limits, Options, Sampling, Sandbox
from kernelcup.result import Mode, Timer
from kernelcup.units import format_margin, format_time


def judge_options(
    device: str, timer: Timer | None, sandbox: bool, sampling: Sampling, limits: Limits
) -> Options:
    return Options(
        mode=Mode.LEADERBOARD,
        device=device,
        timer=timer,
        sandbox=Sandbox.ON if sandbox else Sandbox.OFF,
        hidden=(default_home(),),
        sampling=sampling,
        limits=limits,
    )


def skip(what: str, reason: str) -> None:
    console(stderr=True).print(cell(f"skipped {what}: {reason}", "yellow"), soft_wrap=True)


def run_here(store: Store, work: Work, options: Options, as_json: bool) -> Iterator[Details]:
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


def report(
    reader: Reader,
    outcomes: Iterator[Details],
    as_json: bool,
    single: bool,
    server: str | None = None,
) -> None:
    where = ["--server", server] if server else []
    done: list[Details] = []
    for details in outcomes:
        if details.job and details.job.error:
            print_error(f"submission {details.entry.id} got no result: {details.job.error}")
        elif not as_json:
            _print_outcome(reader, details, where, first=not done, in_full=single)
        done.append(details)
    if as_json:
        documents = [details_json(details) for details in done]
        print_json(documents[0] if single else documents)
    elif done and not single:
        hint = f"To compare them: {hints.command('board', '--all', '--cases', *where)}"
        console().print("", note(hint), sep="\n", soft_wrap=True)
    if not all(each.entry.runs and each.entry.runs[-1].result.passed for each in done):
        raise typer.Exit(1)


def _print_outcome(
    reader: Reader, details: Details, where: list[str], first: bool, in_full: bool
) -> None:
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
        hint = hints.command("compare", str(placing.previous_id), str(entry.id), *where)
        out.print(note(f"Of {len(verdicts)} cases, {counts}; see: {hint}"), soft_wrap=True)

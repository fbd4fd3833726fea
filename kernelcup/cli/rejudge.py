"""`kernelcup rejudge`."""

from typing import Annotated

import typer

from kernelcup.board.database import default_home
from kernelcup.board.reader import StoreReader
from kernelcup.board.store import Store
from kernelcup.cli import arguments, ranked
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.terminal import console
from kernelcup.entries import selection
from kernelcup.errors import UsageError
from kernelcup.judge import Limits, Sampling
from kernelcup.server.schema import served_entries

_SERVED = "`kernelcup admin rejudge` runs what was sent to a server, under its competition's rules"


def command(
    problem: flags.ProblemArgument = None,
    ids: Annotated[
        list[int] | None, typer.Option("--id", help="Just this entry, even if it is up to date.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Those that are up to date too.")] = False,
    device: arguments.DeviceFlag = "auto",
    timer: arguments.TimerFlag = None,
    sandbox: flags.SandboxFlag = True,
    as_json: arguments.JsonFlag = False,
    budget: arguments.BudgetFlag = Sampling.budget_s,
) -> None:
    """Run stored entries on their problem and timer as they are now. The old results are kept."""
    store = Store(default_home())
    work = selection.rejudge_work(store, problem, ids or (), every, device, ranked.skip)
    served = served_entries(store)
    if refused := sorted(served.intersection(ids or ())):
        raise UsageError(f"submission {refused[0]} is not rejudged here: {_SERVED}")
    for each, candidates in work:
        if count := sum(candidate.entry_id in served for candidate in candidates):
            ranked.skip(f"{count} of the entries for {each.name}", _SERVED)
            candidates[:] = [kept for kept in candidates if kept.entry_id not in served]
    if not (as_json or any(candidates for _, candidates in work)):
        console().print(f"There is nothing to rejudge. {flags.other_store()}".strip())
    options = ranked.judge_options(device, timer, sandbox, Sampling(budget_s=budget), Limits())
    outcomes = ranked.run_here(store, work, options, as_json)
    ranked.report(StoreReader(store), outcomes, as_json, single=False)

"""`kernelcup suite`: judge a folder of entries against a folder of problems."""

import contextlib
import functools
import itertools
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from kernelcup import records
from kernelcup.batch.jobs import Unjudged
from kernelcup.batch.ledger import Ledger, Outcome
from kernelcup.batch.machines import local_machines, remote_machines
from kernelcup.batch.pairing import pair_up
from kernelcup.batch.suite import Tally, run_suite
from kernelcup.batch.summary import Summary, summarise
from kernelcup.cli import arguments as flags
from kernelcup.cli.fleet import BrokerFlag, GpuFlag, find_workers
from kernelcup.cli.labels import case_table
from kernelcup.cli.terminal import console, plain, print_json, status_text
from kernelcup.judge import Limits, Options, Progress, Sampling, Sandbox
from kernelcup.result import Mode, Status
from kernelcup.spec import parse_spec
from kernelcup.units import format_ratio, format_time

_MESSAGE_WIDTH = 200


def command(
    problems: Annotated[Path, typer.Argument(help="A folder of problems, in any of the formats.")],
    entries: Annotated[Path, typer.Argument(help="A folder of entries, named as their problems.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="JSON Lines. What is in it is not judged again.")
    ] = Path("suite.jsonl"),
    mode: Annotated[
        Mode, typer.Option("--mode", case_sensitive=False, metavar="MODE", help="As for eval.")
    ] = Mode.DEFAULT,
    case: flags.CasesFlag = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Repeat a run's inputs.")] = None,
    device: Annotated[
        str, typer.Option("--device", metavar="D", help="auto (every GPU), cpu or cuda:N.")
    ] = "auto",
    jobs: Annotated[
        int | None,
        typer.Option(min=0, max=256, metavar="N", help="Entries to compile ahead at a time."),
    ] = None,
    broker: BrokerFlag = None,
    gpu: GpuFlag = None,
    as_json: flags.JsonFlag = False,
    budget: flags.BudgetFlag = Sampling.budget_s,
    min_calls: flags.MinCallsFlag = Sampling.min_calls,
    max_calls: flags.MaxCallsFlag = None,
    timeout: flags.TimeoutFlag = Limits.timeout_s,
    max_memory: flags.MemoryFlag = Limits.memory_mb,
    max_output: flags.OutputSizeFlag = Limits.output_mb,
) -> None:
    """Judge every entry, in the sandbox, against its problem's reference. It resumes if stopped."""
    options = Options(
        mode=mode,
        cases=tuple(map(parse_spec, case or ())),
        seed=seed,
        device=device,
        sandbox=Sandbox.ON,
        sampling=flags.sampling(budget, Sampling.precision, min_calls, max_calls),
        limits=Limits(timeout, max_memory, output_mb=max_output),
    )
    pairs, workers = pair_up(problems, entries), find_workers(broker, gpu)
    errors, numbers = console(stderr=True), itertools.count(1)

    def show_notice(step: Progress) -> None:
        if step.notice:
            errors.print(plain(step.text), soft_wrap=True)

    def show(ended: Outcome | Unjudged, resumed: bool) -> None:
        count = f"[{next(numbers)}/{len(pairs)}] "
        if not resumed:
            errors.print(Text(count) + _line(ended), soft_wrap=True)

    with contextlib.ExitStack() as stack:
        ledger = stack.enter_context(contextlib.closing(Ledger(output)))
        if workers:
            evaluate = functools.partial(workers.fleet.evaluate, gpu=workers.gpu)
            machines = remote_machines(evaluate, workers.gpu, workers.present, options)
        else:
            machines = stack.enter_context(local_machines(options, jobs, show_notice))
        tally = run_suite(pairs, entries, options, machines, ledger, show)

    summary = summarise(tally.outcomes)
    if as_json:
        rest = {"devices": machines.names, "resumed": tally.resumed, "unjudged": tally.unjudged}
        print_json({"schema": 1, **records.to_json(summary), **records.to_json(rest)})
    else:
        _print(summary, tally, machines.names, output)
    raise typer.Exit(2 if tally.unjudged else 0 if summary.right == 1 else 1)


def _line(ended: Outcome | Unjudged) -> Text:
    if isinstance(ended, Unjudged):
        return Text.assemble(plain(ended.entry), "  ", ("not judged", "yellow"), _cause(ended.why))
    figures = f"  {format_time(ended.time_s)}" if ended.time_s else ""
    figures += f"  {format_ratio(ended.speedup)}" if ended.speedup else ""
    status = status_text(ended.status)
    return Text.assemble(plain(ended.entry), "  ", status, figures, _cause(ended.message))


def _cause(message: str) -> str:
    return plain(": " + message.partition("\n")[0][:_MESSAGE_WIDTH]) if message else ""


def _print(summary: Summary, tally: Tally, devices: list[str], output: Path) -> None:
    out = console()
    table = case_table(plain(", ".join(devices)), " entries", " share")

    def add(name: str, share: float) -> None:
        table.add_row(name, str(round(share * summary.entries)), f" {share:.1%}")

    add("right", summary.right)
    for status in Status:
        if status is not Status.PASSED and status in summary.statuses:
            add(status, summary.statuses[status] / summary.entries)
    for p, share in summary.fast_p.items() if summary.timed else ():
        add(f"fast_{p}", share)
    out.print(table)
    if summary.geomean_speedup:
        mean = format_ratio(summary.geomean_speedup)
        out.print(f"geometric mean over the reference: {mean}, of {summary.timed} right and timed")
    if tally.unjudged:
        out.print(f"not judged, and in no share: {len(tally.unjudged)}", style="yellow")
    earlier = f", {tally.resumed} of them from an earlier run" if tally.resumed else ""
    out.print(plain(f"{output} has all {summary.entries} results{earlier}"), soft_wrap=True)

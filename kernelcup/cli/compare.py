"""`kernelcup compare`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group

from kernelcup import handout
from kernelcup import records as record_types
from kernelcup.board import comparison
from kernelcup.board.database import default_home
from kernelcup.board.model import Entry
from kernelcup.board.reader import Reader, StoreReader, find_problem
from kernelcup.board.store import Store
from kernelcup.cli import arguments
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.board_tables import cell, comparison_view, note
from kernelcup.cli.terminal import console, live_progress, print_error, print_json
from kernelcup.entries import judging
from kernelcup.entries.neighbours import in_checkout
from kernelcup.entries.sources import staged_modules
from kernelcup.errors import UsageError
from kernelcup.files import check_writable
from kernelcup.judge import Options, Sampling, Sandbox
from kernelcup.result import Mode, Result
from kernelcup.shipped import DEFAULT_PROBLEM
from kernelcup.spec import parse_spec
from kernelcup.submission import Submission

_REGRESSED, _NO_SCORE = 1, 3
"""Exit codes. Bad usage is 2, as everywhere."""


@dataclass(frozen=True)
class OnDisk:
    label: str
    """As it was typed: two checkouts' files have the same name."""
    submission: Submission
    root: Path
    """Where the packages that it imports are."""


Side = Entry | OnDisk


def command(
    a: Annotated[
        str, typer.Argument(metavar="A", help="The reference: an id, a file or a checkout.")
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="The candidate, likewise.")],
    problem: arguments.ProblemFlag = None,
    case: arguments.CasesFlag = None,
    entry: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Its path in each checkout. Default: submission.py."),
    ] = None,
    further: flags.WithFlag = None,
    fail_if_slower: Annotated[
        float | None,
        typer.Option(metavar="PCT", min=0, help="Exit 1 if B is clearly slower, by over PCT%."),
    ] = None,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Time two ids afresh, as is done for a file.")
    ] = False,
    plot: flags.PlotFlag = None,
    device: arguments.DeviceFlag = "auto",
    timer: arguments.TimerFlag = None,
    sandbox: flags.SandboxFlag = True,
    budget: arguments.BudgetFlag = Sampling.budget_s,
    records: flags.RecordsFlag = False,
    server: flags.ServerFlag = None,
    token: flags.TokenFlag = None,
    as_json: arguments.JsonFlag = False,
) -> None:
    """Say whether B is faster than A, case by case. Nothing is stored."""
    if plot:
        from kernelcup.board import plots

        plots.check_path(plot)
        check_writable(plot)
    reader = flags.open_reader(server, token, records)
    sides = [_side(reader, written, entry, records) for written in (a, b)]
    if entry and (entry.is_absolute() or not any(Path(written).is_dir() for written in (a, b))):
        raise UsageError("--entry is a path inside a checkout, for an A or B that is a folder")
    if isinstance(sides[0], Entry) and isinstance(sides[1], Entry) and not (rerun or case or timer):
        runs = comparison.comparable_runs(sides[0], sides[1])
        results, alternated = [run.result for run in runs], runs[0].sitting == runs[1].sitting
    else:
        options = Options(
            mode=Mode.BENCHMARK,
            cases=tuple(map(parse_spec, case or ())),
            device=device,
            timer=timer,
            sandbox=Sandbox.ON if sandbox else Sandbox.OFF,
            hidden=(default_home(),),
            sampling=Sampling(budget_s=budget),
        )
        results, alternated = _time_together(reader, sides, problem, further or [], options), True
    labels = [_label(side) for side in sides]
    _require_scores(labels, results, as_json)
    found = comparison.compare(results[0], results[1], alternated=alternated)
    found = found.between(side for side in sides if isinstance(side, Entry))
    if plot:
        plots.plot_comparison(found, labels[0], labels[1], plot)
    if as_json:
        print_json(_frame(labels, results[0]) | {"status": "passed"} | record_types.to_json(found))
    else:
        head = [cell(f"{letter}: {label}") for letter, label in zip("AB", labels, strict=True)]
        warnings = dict.fromkeys(warning for result in results for warning in result.warnings)
        console().print(
            Group(
                cell(f"{results[0].problem} on {results[0].device.name}", "bold"),
                *(*head, note(""), *comparison_view(found, console().width)),
                *(cell(f"warning: {warning}", "yellow") for warning in warnings),
            )
        )
    if fail_if_slower is not None and found.disqualified:
        print_error("--fail-if-slower cannot be decided by a disqualified entry's times")
        raise typer.Exit(_NO_SCORE)
    if fail_if_slower is not None and found.is_slower_by(fail_if_slower):
        print_error(f"B is {found.score.ratio - 1:.1%} slower; {fail_if_slower:g}% is allowed")
        raise typer.Exit(_REGRESSED)


def _side(reader: Reader, written: str, entry: Path | None, records: bool) -> Side:
    is_id = written.isascii() and written.isdigit() and len(written) < 30
    if is_id:
        return flags.find_details(reader, int(written), records).entry
    if (path := Path(written)).is_dir():
        return OnDisk(written, Submission.read(path / (entry or "submission.py")), path.resolve())
    return OnDisk(written, Submission.read(path), path.resolve().parent)


def _label(side: Side) -> str:
    if isinstance(side, OnDisk):
        return side.label
    return f"{side.file} (id {side.id}, {side.user}{', disqualified' * bool(side.disqualified)})"


def _frame(labels: list[str], result: Result) -> dict[str, object]:
    device = record_types.to_json(result.device)
    return {
        "schema": 1,
        "problem": result.problem,
        "device": device,
        "a": labels[0],
        "b": labels[1],
    }


def _time_together(
    reader: Reader, sides: list[Side], flag: str | None, further: list[Path], options: Options
) -> list[Result]:
    local = reader.store if isinstance(reader, StoreReader) else None

    def submission(side: Side) -> Submission:
        if isinstance(side, OnDisk):
            return in_checkout(side.submission, side.root, staged_modules(problem), further)
        if local:
            return local.submission(side)
        files = {path: reader.file(side, path) for path in side.files}
        return Submission(side.file, reader.source(side)).with_files(files)

    named = [
        s.problem if isinstance(s, Entry) else handout.named_problem(s.submission) for s in sides
    ]
    wanted = {name.lower(): name for name in named if name}
    if len(wanted) > 1 and not flag:
        raise UsageError(f"A is for {named[0]} and B for {named[1]}; choose one with -p")
    name = flag or next(iter(wanted.values()), DEFAULT_PROBLEM)
    problem = find_problem(local or Store(None), name)
    candidates = [judging.Candidate("", submission(side)) for side in sides]
    with live_progress() as progress:
        return [
            each.result for each in judging.judge_together(problem, candidates, options, progress)
        ]


def _require_scores(labels: list[str], results: list[Result], as_json: bool) -> None:
    for label, result in zip(labels, results, strict=True):
        if result.score_s is None:
            why = f"{result.status}: {result.message}" if not result.passed else "it was not timed"
            message = f"{label} has no score ({why})"
            if as_json:
                print_json(_frame(labels, result) | {"status": result.status, "message": message})
            print_error(message)
            raise typer.Exit(_NO_SCORE)

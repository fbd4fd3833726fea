"""`kernelcup tune`: search a file's parameters, and write the winners into it."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from kernelcup import records
from kernelcup.board.database import Database, default_home
from kernelcup.board.sheets import write_delimited
from kernelcup.cli import arguments as flags
from kernelcup.cli.fleet import BrokerFlag, GpuFlag, find_workers
from kernelcup.cli.import_failure import reporting_import_failure
from kernelcup.cli.labels import case_table, label_cases
from kernelcup.cli.terminal import console, live_progress, plain, print_json, status_text
from kernelcup.entries.sources import find_sources, staged_modules
from kernelcup.errors import UsageError
from kernelcup.files import check_writable, replace_file
from kernelcup.judge import Limits, Options, Session
from kernelcup.result import Status
from kernelcup.spec import format_spec, parse_spec
from kernelcup.tools.tune import table
from kernelcup.tools.tune.search import Effort
from kernelcup.tools.tune.spread import spread
from kernelcup.tools.tune.tuner import Ask, TunedCase, Tuner, source_digest
from kernelcup.units import format_ratio, format_time

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SEARCH_COLUMNS = ("problem", "device", "arch", "num_cu", "num_chiplets", "versions", "space")
_OWN_COLUMNS = ("case", "stage", "setting", "status", "time_s", "calls", "winner", "message")


def command(
    file: Annotated[Path, typer.Argument(help="It declares a kernelcup.tuning.Space.")],
    problem_name: flags.ProblemFlag = None,
    space: Annotated[
        Effort, typer.Option(case_sensitive=False, help="How much of the space to try.")
    ] = Effort.QUICK,
    case: flags.CasesFlag = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a tuned copy, and leave FILE.")
    ] = None,
    export: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Every measurement, as a .csv or a .tsv file."),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget what was measured.")] = False,
    broker: BrokerFlag = None,
    gpu: GpuFlag = None,
    device: flags.DeviceFlag = "auto",
    as_json: flags.JsonFlag = False,
    timeout: Annotated[
        float, typer.Option(metavar="S", help="Seconds for a candidate, compiling included.")
    ] = 60,
) -> None:
    """Find the fastest setting for each ranked case. An interrupted search resumes."""
    problem, submission = flags.choose(file, problem_name)
    options = Options(
        cases=tuple(map(parse_spec, case or ())), device=device, limits=Limits(timeout_s=timeout)
    )
    if submission.is_cuda:
        raise UsageError("tune needs a Python entry, which holds the Space and its table")
    table.read_table(submission.source, submission.name)
    for path in export or ():
        if path.suffix.lower() not in _DELIMITERS:
            raise UsageError(f"--export {path}: the name must end in .csv or .tsv")
    for path in (output or file, *(export or ())):
        check_writable(path)
    workers = find_workers(broker, gpu)
    digest, database = source_digest(problem, submission), Database(default_home())

    with (
        reporting_import_failure(as_json),
        live_progress() as progress,
        contextlib.ExitStack() as stack,
    ):
        ask: Ask
        if workers:
            used = find_sources(submission, staged_modules(problem)).neighbours
            files = {name: path.read_bytes() for name, path in used.items()}
            portable = dataclasses.replace(submission, files=files)
            on_worker = functools.partial(
                workers.fleet.ask, problem, portable, options, workers.gpu
            )
            opened, _ = on_worker([])
            ask = functools.partial(spread, lambda parcel: on_worker(parcel)[1], workers.present)
        else:
            session = stack.enter_context(Session(problem, options, progress))
            opened = stack.enter_context(session.hold(submission))
            ask = lambda requests: enumerate(map(session.answer, requests))  # noqa: E731
        tuner = Tuner(problem, digest, opened.device, ask, database, space, fresh, progress)
        cases = tuner.tune(opened.specs)

    status = next((each.status for each in cases if each.status is not Status.PASSED), None)
    if not (status or any(each.label for each in cases)):
        raise UsageError(f"no case makes {submission.name} call `choose` on a Space")
    if winners := [(each.table_device, each.label, each.setting) for each in cases if each.setting]:
        table.save_table(file, output or file, winners)
    for path in export or ():
        text, delimiter = io.StringIO(), _DELIMITERS[path.suffix.lower()]
        write_delimited((*_SEARCH_COLUMNS, *_OWN_COLUMNS), _rows(tuner, cases), text, delimiter)
        replace_file(path, text.getvalue())
    if as_json:
        head = {"schema": 1, "problem": problem.name, "file": submission.name, "space": space}
        found = records.to_json({"device": opened.device, "cases": cases})
        print_json(head | {"status": status or Status.PASSED} | found)
    else:
        _print(cases, output or file if winners else None)
    if status:
        raise typer.Exit(1)


def _rows(tuner: Tuner, cases: Sequence[TunedCase]) -> Iterator[list[Any]]:
    for case in cases:
        search = tuner.search_key(case.spec)
        for made in case.measurements:
            won = made.stage == "final" and made.setting == case.setting
            yield [
                *(getattr(search, column) for column in _SEARCH_COLUMNS),
                *(format_spec(case.spec), made.stage, format_spec(made.setting), made.status),
                *(made.time_s, made.calls, int(won), made.message),
            ]


def _print(cases: Sequence[TunedCase], written: Path | None) -> None:
    out, labels = console(), label_cases([case.spec for case in cases])
    rows = case_table(labels.heading, "time", "vs default", "tried", "failed")
    rows.add_column(" setting", overflow="fold")
    for label, case in zip(labels.rows, cases, strict=True):
        tried = {format_spec(made.setting): made.status for made in case.measurements}
        failures = sum(status is not Status.PASSED for status in tried.values())
        counts = (f"{len(tried)}/{case.legal}", str(failures)) if case.label else ("", "")
        if case.setting and case.time_s:
            gain = format_ratio(case.default_s / case.time_s) if case.default_s else "fails"
            setting = plain(f" {format_spec(case.setting)}")
            rows.add_row(label, format_time(case.time_s), gain, *counts, setting)
        elif case.status is Status.PASSED:
            rows.add_row(label, "", "", *counts, " nothing to choose")
        else:
            rows.add_row(label, status_text(case.status), "", *counts)
    out.print(rows)
    for label, case in zip(labels.rows, cases, strict=True):
        if case.message:
            out.print(plain(f"{label.strip()}: {case.message}"), soft_wrap=True)
        elif failed := [made for made in case.measurements if made.status is not Status.PASSED]:
            first, cause = format_spec(failed[0].setting), failed[0].message.partition("\n")[0]
            out.print(Text(plain(f"{label.strip()}: under {first}: {cause}"), "dim"))
    if resumed := sum(case.resumed for case in cases):
        out.print(f"{resumed} measurements came from the store; --fresh makes them again")
    if written:
        out.print(plain(f"wrote the table {table.NAME} in {written}"), soft_wrap=True)

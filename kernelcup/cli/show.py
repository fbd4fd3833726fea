"""`kernelcup show`."""

import sys
from typing import Annotated, Any

import typer
from rich.text import Text

from kernelcup.board.model import Details, JobStatus
from kernelcup.board.transfer import entry_to_json
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.arguments import JsonFlag
from kernelcup.cli.board_tables import cell, new_table, note
from kernelcup.cli.report import print_report
from kernelcup.cli.terminal import console, plain, print_json, status_text
from kernelcup.errors import UsageError
from kernelcup.units import format_moment, format_time


def command(
    entry_id: Annotated[int, typer.Argument(metavar="ID", help="As `board` and `submit` give it.")],
    source: Annotated[bool, typer.Option("--source", help="Print the stored file.")] = False,
    log: Annotated[bool, typer.Option("--log", help="Print what its newest run printed.")] = False,
    file: Annotated[
        str | None, typer.Option("--file", metavar="PATH", help="Print one of its further files.")
    ] = None,
    records: flags.RecordsFlag = False,
    server: flags.ServerFlag = None,
    token: flags.TokenFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show one submission: its result, or its source or log."""
    if (source and log) or (file and (source or log or as_json)):
        raise UsageError("give only one of --source, --log and --file, and no --json with --file")
    reader = flags.open_reader(server, token, records)
    details = flags.find_details(reader, entry_id, records)
    runs = details.entry.runs
    if as_json:
        print_json(
            details_json(details) | ({"source": reader.source(details.entry)} if source else {})
        )
    elif source:
        # Exact when it goes to a file; a terminal must not obey what it holds.
        text = reader.source(details.entry)
        sys.stdout.write(plain(text) if sys.stdout.isatty() else text)
    elif file:
        content = reader.file(details.entry, file)
        shown = plain(content.decode(errors="replace")).encode() if sys.stdout.isatty() else content
        sys.stdout.buffer.write(shown)
    elif log:
        sys.stdout.write(plain(runs[-1].result.whole_log if runs else ""))
    else:
        _print_details(details)


def details_json(details: Details) -> dict[str, Any]:
    """The newest result's keys, and then the submission's."""
    entry = details.entry
    newest = entry.runs[-1].result.to_json() if entry.runs else {}
    job = {"job": vars(details.job)} if details.job else {}
    return newest | entry_to_json(entry) | {"rank": details.placing.rank} | job


def describe_job(job: JobStatus) -> str:
    if job.ahead is not None:
        return f"queued for {job.gpu}, place {job.ahead + 1}"
    return f"{job.state} on {job.gpu}" + (f": {job.error}" if job.error else "")


def _print_details(details: Details) -> None:
    out, entry, placing = console(), details.entry, details.placing
    moment = format_moment(entry.submitted)
    out.print(cell(f"submission {entry.id}: {entry.file} by {entry.user}, {moment} UTC", "bold"))
    snapshot = f"; a snapshot of {len(entry.library)} library files" if entry.library else ""
    out.print(note(f"source {entry.source_sha256[:12]}{snapshot}"))
    if entry.files:
        out.print(note(f"with {', '.join(entry.files)}"))
    if entry.disqualified:
        out.print(cell(f"disqualified: {entry.disqualified}", "red"))
    elif placing.rank:
        standing = "rank" if placing.is_best else "not this user's best; alone it would be rank"
        out.print(f"{standing} {placing.rank} of {placing.users}")
    if details.job and details.job.state != "done":
        out.print(cell(describe_job(details.job), "yellow"))
    if entry.runs:
        out.print()
        print_report(entry.runs[-1].result)
    if earlier := [run.result for run in entry.runs[:-1]]:
        table = new_table("earlier runs (UTC)", "version", "device", "timer", ">score")
        for result in earlier:
            score = (
                Text(format_time(result.score_s)) if result.score_s else status_text(result.status)
            )
            facts = (format_moment(result.started), result.problem_version, result.device.name)
            table.add_row(*map(cell, facts), cell(result.timer), score)
        out.print()
        out.print(table)

"""`kernelcup export` and `kernelcup import`."""

import contextlib
import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelcup.board import sheets, transfer
from kernelcup.board.database import default_home
from kernelcup.board.store import Store
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.arguments import JsonFlag
from kernelcup.cli.terminal import console, print_json
from kernelcup.files import replacing


class Format(enum.StrEnum):
    JSON = "json"
    CSV = "csv"
    TSV = "tsv"
    MD = "md"
    MARKDOWN = "markdown"


def command(
    problem: flags.ProblemArgument = None,
    kind: Annotated[
        Format | None,
        typer.Option(
            "--format",
            "-f",
            case_sensitive=False,
            metavar="FORMAT",
            help="json, csv, tsv or md. Default: by the file's name, else json.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    user: flags.UserFilterFlag = None,
    sources: Annotated[bool, typer.Option(help="In JSON, the files and library snapshots.")] = True,
    secrets: Annotated[
        bool, typer.Option("--secrets", help="In JSON, the secret seeds, cases and logs.")
    ] = False,
    records: flags.RecordsFlag = False,
) -> None:
    """Write out the store: as JSON that `import` reads, or as a table with a row for each case."""
    suffix = output.suffix[1:].lower() if output else ""
    kind = kind or (Format(suffix) if suffix in list(Format) else Format.JSON)
    reader = flags.local_reader(records)
    store = reader.store
    with store.database.read():
        ids = store.entry_ids(
            problem and reader.problem_name(problem), user and store.stored_user(user)
        )
        rows = sheets.case_rows(store.entries(ids))
        with (
            replacing(output, private=secrets)
            if output
            else contextlib.nullcontext(sys.stdout) as out
        ):
            if kind is Format.JSON:
                transfer.write_json(store, ids, out, sources=sources, secrets=secrets)
            elif kind in (Format.CSV, Format.TSV):
                sheets.write_delimited(
                    sheets.COLUMNS, rows, out, "," if kind is Format.CSV else "\t"
                )
            else:
                sheets.write_markdown(sheets.COLUMNS, rows, out)


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="From `export`, as JSON.")],
    as_json: JsonFlag = False,
) -> None:
    """Add another store's entries to this one. Nothing that it holds is lost."""
    added = transfer.import_files(Store(default_home()), files)
    if as_json:
        print_json(vars(added))
        return
    console().print(f"New submissions: {added.submissions}. New runs: {added.runs}.")
    if added.disqualifications:
        console().print(f"Disqualified since the last import: {added.disqualifications}.")

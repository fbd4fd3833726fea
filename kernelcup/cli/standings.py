"""`kernelcup standings`."""

import enum
import sys
from typing import Annotated

import typer
from rich.cells import cell_len

from kernelcup import records
from kernelcup.board import sheets
from kernelcup.board.database import default_home
from kernelcup.board.names import one_line
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.arguments import JsonFlag
from kernelcup.cli.board_tables import cell
from kernelcup.cli.terminal import console, print_json
from kernelcup.errors import UsageError
from kernelcup.server import served, standings
from kernelcup.server.schema import existing_store


class Format(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def command(
    form: Annotated[Format, typer.Option("--format", "-f", case_sensitive=False)] = Format.TABLE,
    competition: flags.CompetitionFlag = None,
    server: flags.ServerFlag = None,
    token: flags.TokenFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show everyone on the roster, with their points on each problem and in total."""
    if server and competition:
        raise UsageError("--server does not go with --competition")
    if server:
        from kernelcup.server.client import RemoteReader

        found = RemoteReader(server, token).overall_standings()
    else:
        store = existing_store(default_home())
        found = standings.overall(store, served.competition_of(store, competition).problems)
    if as_json or form is Format.JSON:
        print_json(records.to_json(found))
    elif form is Format.CSV:
        sheets.write_delimited(*found.sheet(), sys.stdout, ",")
    elif found.rows:
        _print_table(found)
    else:
        console().print("Nobody is in the standings yet.")
    for warning in found.warnings:
        console(stderr=True).print(cell(f"warning: {warning}", "yellow"), soft_wrap=True)


def _print_table(found: standings.OverallStandings) -> None:
    """Padded here, since rich would take over a second to lay out 2,000 rows."""
    rows = [["#", "name", "team" * any(row.team for row in found.rows), *found.problems, "total"]]
    for row in found.rows:
        awards = map(row.awards.get, found.problems)
        points = [standings.format_points(award.points) if award else "-" for award in awards]
        total = standings.format_points(row.total)
        rows.append([*map(one_line, (str(row.place or "-"), row.name, row.team, *points, total))])
    columns = []
    for index, texts in enumerate(zip(*rows, strict=True)):
        if width := max(map(cell_len, texts)):
            pad = str.ljust if index in (1, 2) else str.rjust
            columns.append([pad(text, width + len(text) - cell_len(text)) for text in texts])
    header, *lines = map("  ".join, zip(*columns, strict=True))
    console().print(cell(header, "bold"), soft_wrap=True)
    print("─" * cell_len(header), *lines, sep="\n")

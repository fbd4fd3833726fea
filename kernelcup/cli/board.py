"""`kernelcup board` and `kernelcup history`."""

import contextlib
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType
from rich.text import Text

from kernelcup.board.model import Board, Row, Standings
from kernelcup.board.reader import Reader, StoreReader
from kernelcup.cli import board_arguments as flags
from kernelcup.cli.arguments import JsonFlag
from kernelcup.cli.board_tables import cell, history_view, note, standings_view
from kernelcup.cli.terminal import console, print_json
from kernelcup.errors import UsageError
from kernelcup.result import Timer

_TABLE_ROWS = 50
_REFRESH_S = 2


def command(
    problem: flags.ProblemArgument = None,
    every: Annotated[bool, typer.Option("--all", help="Every entry, failed ones too.")] = False,
    cases: Annotated[bool, typer.Option("--cases", help="Add the time of each case.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh until Ctrl-C.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=10**9,
            help=f"Rows a board; 0 for all. Default in a table: {_TABLE_ROWS}.",
        ),
    ] = None,
    version: flags.VersionFlag = None,
    timer: flags.TimerFlag = None,
    records: flags.RecordsFlag = False,
    server: flags.ServerFlag = None,
    token: flags.TokenFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each user's best entry, with a board for each kind of device."""
    if as_json:
        if watch:
            raise UsageError("--json prints one document, so it does not go with --watch")
        reader = flags.open_reader(server, token, records, version, timer)
        found = reader.standings(problem, every=every, limit=limit or None)
        print_json([_row_json(each.board, row) for each in found for row in each.rows])
        return
    out = console()
    rows = _TABLE_ROWS if limit is None else limit or None

    def view() -> list[RenderableType]:
        reader = flags.open_reader(server, token, records, version, timer)
        found = reader.standings(problem, every=every, limit=rows)
        remarks = [] if records else list(_older_results(reader, problem))
        recorded = records
        if not (found or remarks or records or server or version or timer):
            with contextlib.suppress(UsageError):  # The records know only built-in problems.
                found = flags.local_reader(records=True).standings(problem, every=every, limit=rows)
            recorded = True
        if not (records or server):
            remarks += _other_store()
        return [*_boards_view(found, recorded, out.width, cases), *remarks]

    if not watch:
        out.print(Group(*view()))
        return
    with contextlib.suppress(KeyboardInterrupt):
        shown = None
        while True:
            with out.capture() as capture:
                out.print(Group(*view()))
            if capture.get() != shown:
                shown = capture.get()
                out.clear()
                print(shown, flush=True)
            time.sleep(_REFRESH_S)


def history(
    problem: flags.ProblemArgument = None,
    user: flags.UserFilterFlag = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=0, max=10**9, help="The newest so many; 0 for all.")
    ] = 40,
    plot: flags.PlotFlag = None,
    version: flags.VersionFlag = None,
    timer: flags.TimerFlag = None,
    server: flags.ServerFlag = None,
    token: flags.TokenFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List entries in the order of their submission, with a sparkline of their scores."""
    reader = flags.open_reader(server, token, version=version, timer=timer)
    histories = [(each.board, list(each.rows)) for each in reader.history(problem, user, limit)]
    if plot:
        from kernelcup.board.plots import plot_history

        scored = [(board, rows) for board, rows in histories if any(row.score_s for row in rows)]
        if not scored:
            raise UsageError("there is no ranked entry to plot")
        plot_history(scored, plot)
    if as_json:
        print_json([_row_json(board, row) for board, rows in histories for row in rows])
        return
    views = [Group(*history_view(board, rows, console().width)) for board, rows in histories]
    console().print(
        Group(
            *_spaced(views or [Text("No entries.")]),
            *_older_results(reader, problem),
            *([] if server else _other_store()),
        )
    )


def _row_json(board: Board, row: Row) -> dict[str, Any]:
    device = {key: getattr(board, key) for key in ("arch", "num_cu", "num_chiplets")}
    return vars(row) | {
        "problem": board.problem,
        "problem_version": board.version,
        "timer": board.timer,
        "device": {"name": board.device_name, **device},
    }


def _boards_view(
    found: list[Standings], recorded: bool, width: int, cases: bool
) -> Iterator[RenderableType]:
    if not found:
        yield Text("No entries yet. `kernelcup submit FILE` adds one.")
        return
    views: list[RenderableType] = [Group(*standings_view(each, width, cases)) for each in found]
    if recorded:
        label = "Shipped records, not measured on this machine. `kernelcup submit` adds your own."
        views.insert(0, Text(label, "yellow"))
    yield from _spaced(views)


def _spaced(views: list[Any]) -> list[RenderableType]:
    return [part for view in views for part in (Text(), view)][1:]


def _other_store() -> list[Text]:
    return [note(hint)] if (hint := flags.other_store()) else []


def _older_results(reader: Reader, problem: str | None) -> Iterator[Text]:
    shown, others = reader.boards(problem) if isinstance(reader, StoreReader) else ([], [])
    current = {(board.problem, board.version) for board in shown}
    versions: dict[str, dict[str, None]] = {}
    timers: dict[tuple[str, Timer], None] = {}
    for board in others:
        if (board.problem, board.version) in current:
            timers[board.problem, board.timer] = None
        else:
            versions.setdefault(board.problem, {})[board.version] = None
    for name, hashes in versions.items():
        yield cell(f"{name} has results on other versions: {', '.join(hashes)}", "yellow")
    if versions:
        yield note("--problem-version HASH shows them; `kernelcup rejudge` runs them on this one.")
    for name, timer in timers:
        yield cell(f"{name} has results by another timer; --timer {timer} shows them.", "yellow")
    if not versions and any(board.timer is Timer.RUNNER for board in shown + others):
        yield note("`kernelcup rejudge` times again those that only release 0.1 has timed.")

"""The board's terminal tables: standings, times per case, a comparison and a history."""

import math
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kernelcup.board.comparison import DRIFT, Comparison, Difference, Verdict
from kernelcup.board.model import Board, Row, Standings
from kernelcup.board.names import is_reserved, one_line
from kernelcup.cli.labels import label_cases
from kernelcup.cli.terminal import status_text
from kernelcup.units import format_margin, format_moment, format_ratio, format_time

_WIDE = 110
_FIGURES, _DATE, _DIFFERENCE = 41, 18, 53
"""About how wide the columns are that hold no names."""
_MAX_HEADER = 16
_BARS = "▁▂▃▄▅▆▇█"
_VERDICT_STYLES = {Verdict.FASTER: "green", Verdict.SLOWER: "red"}


def new_table(*headers: str) -> Table:
    """A header that starts with `>` is of a column of figures, which is never squeezed."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        if header.startswith(">"):
            table.add_column(Text(header[1:]), justify="right", no_wrap=True)
        else:
            table.add_column(Text(header), overflow="fold")
    return table


def cell(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def note(text: str) -> Text:
    return cell(text, "dim")


def heading(board: Board) -> Text:
    return Text.assemble(cell(board.problem, "bold"), cell(f" on {board.device}"))


def standings_view(standings: Standings, width: int, cases: bool) -> Iterator[RenderableType]:
    board, rows = standings.board, standings.rows
    yield heading(board)
    if not rows:
        yield note("No entry is ranked yet; --all lists those that failed.")
        return
    dates = [">submitted (UTC)"] if width >= _WIDE else []
    table = new_table(">#", "user", "file", ">id", ">score", ">95%", ">speed-up", *dates)
    room = _room_for_files(rows, width - (_FIGURES + _DATE if dates else _FIGURES))
    for row in rows:
        table.add_row(
            Text(f"{'≈' if row.tied else ''}{row.rank or '-'}"),
            *(cell(row.user), _shortened(row.file, room), Text(str(row.id))),
            *_score_cells(row),
            Text(format_ratio(row.speedup) if row.speedup else ""),
            *([Text(format_moment(row.submitted), "dim")] if dates else []),
        )
    yield table
    if cases:
        yield from _case_tables(board, [row for row in rows if row.cases_s], width)
    yield from map(note, _legend(standings))


def comparison_view(comparison: Comparison, width: int) -> Iterator[RenderableType]:
    keys, labels = label_cases([case.spec or {} for case in comparison.cases])
    table = new_table(keys, ">A", ">B", ">B/A", ">95%", ">B is")
    for label, case in zip(labels, comparison.cases, strict=True):
        name = cell(label)
        name.truncate(max(width - _DIFFERENCE, 20), overflow="ellipsis")
        table.add_row(name, *_difference_cells(case))
    table.add_row(Text("score"), *_difference_cells(comparison.score), style="bold")
    yield table
    for each in comparison.disqualified:
        yield cell(f"{each.id} is disqualified, so its times prove nothing: {each.reason}", "red")
    if not comparison.disqualified:
        yield Text(f"B against A: {describe_change(comparison.score)}.")
    if not comparison.alternated:
        yield note(f"Separate runs: {DRIFT:.0%} is allowed for drift. --rerun times them together.")


def describe_change(change: Difference) -> str:
    if change.verdict is Verdict.UNCLEAR:
        return change.verdict
    factor = max(change.ratio, 1 / change.ratio)
    size = format_ratio(factor) if factor >= 1.1 else f"{factor - 1:.1%}"
    return f"{size} {change.verdict}"


def history_view(board: Board, rows: Sequence[Row], width: int) -> Iterator[RenderableType]:
    yield heading(board)
    room = _room_for_files(rows, width - _FIGURES - _DATE + len("speed-up") - 1)
    table = new_table(">id", ">submitted (UTC)", "user", "file", ">score", ">95%", ">")
    best = math.inf
    for row in rows:
        score = row.score_s or math.inf
        table.add_row(
            *(
                Text(str(row.id)),
                Text(format_moment(row.submitted)),
                cell(row.user),
                _shortened(row.file, room),
            ),
            *_score_cells(row),
            Text("*" if score < best else "", "green"),
        )
        best = min(best, score)
    yield table
    if scores := [row.score_s for row in rows if row.score_s]:
        span = f"  from {format_time(scores[0])} to {format_time(scores[-1])}; lower is faster"
        yield Text.assemble((sparkline(scores), "cyan"), span)
        yield note("* the best so far of those listed")
    if board.timer_note:
        yield note(board.timer_note)


def sparkline(values: Sequence[float]) -> str:
    """On a logarithmic scale, so that a slow start does not flatten the later gains."""
    low, high = math.log(min(values)), math.log(max(values))
    steps = (len(_BARS) - 1) / (high - low) if high > low else 0
    return "".join(_BARS[round((math.log(value) - low) * steps)] for value in values)


def _score_cells(row: Row) -> tuple[Text, Text]:
    if not (row.score_s and row.score_high_s):
        return Text("disqualified", "red") if row.disqualified else status_text(row.status), Text()
    margin = Text(format_margin(row.score_s, row.score_high_s), "dim")
    return Text.assemble(("! " if row.warned else "", "yellow"), format_time(row.score_s)), margin


def _difference_cells(change: Difference) -> list[Text]:
    return [
        Text(format_time(change.a_s)),
        Text(format_time(change.b_s)),
        Text(f"{change.ratio:.3f}"),
        Text(format_margin(change.ratio, change.high), "dim"),
        Text(change.verdict, _VERDICT_STYLES.get(change.verdict, "dim")),
    ]


def _case_tables(board: Board, rows: Sequence[Row], width: int) -> Iterator[RenderableType]:
    """A column for each entry, in as many tables as the width makes necessary."""
    keys, labels = label_cases(board.cases)
    fastest = [min(times) for times in zip(*(row.cases_s for row in rows), strict=True)]
    room = width - min(max(map(len, [keys, *labels])), width * 3 // 5)
    # Where one user has several entries, the file tells them apart; so it does for shipped ones.
    by_file = len({row.user for row in rows}) < len(rows)
    headers = {
        row.id: _shortened(row.file if by_file or is_reserved(row.user) else row.user, _MAX_HEADER)
        for row in rows
    }
    groups: list[list[Row]] = []
    left = 0
    for row in rows:
        needed = max(headers[row.id].cell_len, len("* 1.23 ms")) + 2
        if needed > left:
            groups.append([])
            left = room
        groups[-1].append(row)
        left -= needed
    for shown in groups:
        table = new_table(keys, *(f">#{row.rank}\n{headers[row.id]}" for row in shown))
        for index, label in enumerate(labels):
            times = [row.cases_s[index] for row in shown]
            table.add_row(cell(label), *(_case_cell(t, t == fastest[index]) for t in times))
        yield from (Text(), table)
    if rows:
        yield note("* the fastest on that case, of those listed")


def _case_cell(time: float, is_fastest: bool) -> Text:
    return Text(f"* {format_time(time)}", "bold green") if is_fastest else Text(format_time(time))


def _room_for_files(rows: Sequence[Row], for_names: int) -> int:
    """A file's name is cut before a user's is folded."""
    return max(for_names - max(cell(row.user).cell_len for row in rows), 10)


def _shortened(name: str, width: int) -> Text:
    """Cut in the middle, because variants differ at the end."""
    name, tail = one_line(name), width * 3 // 5
    return Text(name if len(name) <= width else f"{name[: width - tail - 1]}…{name[-tail:]}")


def _legend(standings: Standings) -> Iterator[str]:
    board, rows = standings.board, standings.rows
    if len(rows) < standings.total:
        yield f"{len(rows):,} of {standings.total:,} rows; --limit 0 shows them all"
    if any(row.tied for row in rows):
        yield "≈ cannot be told apart from the row above"
    if any(row.warned and row.rank for row in rows):
        yield "! the run carries a warning; `kernelcup show ID` gives it"
    facts = [f"problem version {board.version}"]
    if any(row.speedup for row in rows):
        facts.append(f"speed-ups are over {board.baseline}")
    elif board.baseline and any(row.rank for row in rows):
        facts.append(f"no speed-ups until the shipped baseline, {board.baseline}, is submitted")
    yield "; ".join(facts)
    if board.timer_note:
        yield board.timer_note
    if board.device_type == "cpu":
        yield "These are the CPU's times, not a GPU's."

"""The standings of a whole competition: everyone's points on each problem, and their total."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelcup.board import names, ranking
from kernelcup.board.model import Board
from kernelcup.board.store import Store
from kernelcup.entries import selection
from kernelcup.result import Timer
from kernelcup.server.accounts import Accounts
from kernelcup.server.competition import HostedProblem
from kernelcup.server.dates import has_passed
from kernelcup.server.queue import Queue


@dataclass(frozen=True)
class Award:
    """What the entry that counts for a user or team earns on one problem."""

    id: int
    """The submission's."""
    score_s: float
    rank: int
    """Among the roster, so without shipped entries and admins."""
    speedup: float | None
    points: float | None
    """None while points go by speed-up and the baseline has no score."""
    is_final: bool
    """The score is from the final rejudge."""


@dataclass(frozen=True)
class OverallRow:
    place: int | None
    """Shared by a team's members, and by equal totals. None with no ranked entry."""
    name: str
    team: str
    awards: dict[str, Award]
    """By problem."""
    total: float


@dataclass(frozen=True)
class OverallStandings:
    problems: tuple[str, ...]
    rows: tuple[OverallRow, ...]
    warnings: tuple[str, ...]
    """Why the totals should not be taken as final."""

    def sheet(self) -> tuple[list[str], Iterator[list[Any]]]:
        """The columns and rows for a spreadsheet."""
        rows = (
            [row.place, row.name, row.team]
            + [_cell(row, problem) for problem in self.problems]
            + [format_points(row.total)]
            for row in self.rows
        )
        return ["place", "name", "team", *self.problems, "total"], rows


class CountedEntry(NamedTuple):
    """They sort as a board does."""

    score_s: float
    submitted: str
    id: int
    entrant: str
    is_final: bool


def format_points(points: float | None) -> str:
    return "?" if points is None else f"{points:.10g}"


def counted_entries(store: Store, board: Board) -> dict[str, CountedEntry]:
    """By entrant: the entry that the final rejudge took, if that is still ranked, or their best.

    Were it always their best, an older lucky timing would take over from the one that was rerun.
    """
    columns = "runs.score_s, runs.submitted, runs.submission_id, runs.user"
    with store.database.read() as db:
        bests = db.execute(
            f"""SELECT {columns}, FALSE FROM bests CROSS JOIN runs ON runs.id = run_id
                WHERE bests.board_id = ?""",
            (board.id,),
        ).fetchall()
        finals = db.execute(
            f"""SELECT {columns}, state = 'done' FROM jobs CROSS JOIN runs USING (submission_id)
                WHERE is_final AND ranked AND board_id = ? ORDER BY runs.score_s DESC, jobs.id""",
            (board.id,),
        ).fetchall()
    return {row["user"]: CountedEntry(*row) for row in bests + finals}


def overall(store: Store, problems: Sequence[HostedProblem]) -> OverallStandings:
    """A row for everyone on the roster, by place and then by name."""
    with store.database.read():
        roster = [
            user
            for user in Accounts(store.database).users()
            if not (user.is_admin or user.is_removed)
        ]
        awards: dict[str, dict[str, Award]] = {user.entrant: {} for user in roster}
        warnings: list[str] = []
        for hosted in problems:
            earned = _awards(store, hosted, set(awards))
            warnings += _warnings(store, hosted, list(earned.values()))
            for entrant, award in earned.items():
                awards[entrant][hosted.name] = award
    # Rounded, so that 0.1 + 0.2 ties with 0.3.
    totals = {
        entrant: round(sum(award.points or 0 for award in own.values()), 6)
        for entrant, own in awards.items()
        if own
    }
    places: dict[float, int] = {}
    for place, total in enumerate(sorted(totals.values(), reverse=True), 1):
        places.setdefault(total, place)
    rows = [
        OverallRow(
            place=places[totals[user.entrant]] if user.entrant in totals else None,
            name=user.name,
            team=user.team,
            awards=awards[user.entrant],
            total=totals.get(user.entrant, 0),
        )
        for user in roster
    ]
    last = len(totals) + 1
    rows.sort(
        key=lambda row: (row.place or last, *map(names.folded, (row.team or row.name, row.name)))
    )
    return OverallStandings(tuple(each.name for each in problems), tuple(rows), tuple(warnings))


def _awards(store: Store, hosted: HostedProblem, entrants: set[str]) -> dict[str, Award]:
    """Where a problem has boards on several kinds of GPU, each entrant's best award counts."""
    awards: dict[str, Award] = {}
    for board in ranking.boards(store, hosted.name, hosted.problem.version):
        counted = counted_entries(store, board)
        baseline = counted.get(hosted.baseline_user)
        entries = sorted(entry for entry in counted.values() if entry.entrant in entrants)
        for rank, entry in enumerate(entries, 1):
            speedup = baseline.score_s / entry.score_s if baseline else None
            is_known = baseline or not hosted.points.by_speedup
            points = hosted.points.earned(rank, speedup) if is_known else None
            held = awards.get(entry.entrant)
            if held is None or (points or 0) > (held.points or 0):
                awards[entry.entrant] = Award(
                    entry.id, entry.score_s, rank, speedup, points, bool(entry.is_final)
                )
    return awards


def _warnings(store: Store, hosted: HostedProblem, awards: Sequence[Award]) -> Iterator[str]:
    name, queue = hosted.name, Queue(store)
    if any(award.points is None for award in awards):
        yield f"{name}: its baseline has no score yet, so its points are missing from the totals"
    current = ranking.boards(store, name, hosted.problem.version)
    if any(board.timer is Timer.RUNNER for board in current):
        yield f"{name}: these times are release 0.1's, which an entry could forge; rejudge them"
    # Finding them reads every run, and there are none unless a board has been superseded.
    if ranking.boards(store, name, replaced=True) != current and (
        outdated := selection.outdated(store, hosted.problem)
    ):
        yield f"{name}: outdated entries ({len(outdated)}) earn nothing until they are rejudged"
    if failed := queue.given_up(name):
        yield f"{name}: ranked runs ({len(failed)}) got no result, and need a rejudge"
    if (due := sum(not award.is_final for award in awards)) and queue.has_final_rejudge(name):
        yield f"{name}: the final rejudge has yet to run {due} of the {len(awards)} best entries"
    elif has_passed(hosted.deadline) and (waiting := queue.unfinished(name)):
        yield f"{name}: ranked runs ({len(waiting)}) are still in the queue"


def _cell(row: OverallRow, problem: str) -> str:
    return format_points(row.awards[problem].points if problem in row.awards else 0)

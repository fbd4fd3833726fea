"""Reading boards: standings, a submission's place, and the record over time."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from kernelcup import stats
from kernelcup.board.comparison import Verdict, difference
from kernelcup.board.model import Board, Placing, Row, Standings
from kernelcup.board.store import Store
from kernelcup.result import Status, Timer

_COLUMNS = "SELECT runs.*, file, disqualified != '' AS disqualified"
_WITH_SUBMISSION = "CROSS JOIN submissions ON submissions.id = submission_id"
_LISTED = f"{_COLUMNS} FROM runs {_WITH_SUBMISSION} WHERE board_id = ?"
_BY_SCORE = "ORDER BY runs.score_s, runs.submitted, submission_id"


def boards(
    store: Store, problem: str | None = None, version: str | None = None, *, replaced: bool = False
) -> list[Board]:
    """Those with a leaderboard run, by problem and then in the order of their first use.

    A board of release 0.1's timer is left out, but for `replaced`, once another timer has one for
    the same version and device.
    """
    with store.database.read() as db:
        found = db.execute(
            """SELECT * FROM boards AS b WHERE revision AND problem = coalesce(?, problem)
               AND version = coalesce(?, version)
               AND (? OR timer != 'runner' OR NOT EXISTS (
                   SELECT 1 FROM boards WHERE revision AND timer != 'runner'
                   AND (problem, version, device_name, arch, num_cu, num_chiplets)
                     = (b.problem, b.version, b.device_name, b.arch, b.num_cu, b.num_chiplets)))
               ORDER BY problem, id""",
            (problem, version, replaced),
        ).fetchall()
    fields: list[dict[str, Any]] = [
        dict(row, cases=tuple(json.loads(row["cases"])), timer=Timer(row["timer"])) for row in found
    ]
    return [Board(**each) for each in fields]


def standings(
    store: Store, board: Board, *, every: bool = False, limit: int | None = None, offset: int = 0
) -> Standings:
    """Each user's best; or with `every` all entries, the unranked ones last."""
    # One row more at the top tells whether the first row shown is tied with the one above.
    start = max(offset - 1, 0)
    count = -1 if limit is None else limit + offset - start
    with store.database.read() as db:
        if every:
            total = _count(db, "runs WHERE listed AND", board)
            query = f"{_LISTED} AND ranked {_BY_SCORE} LIMIT ? OFFSET ?"
            found = db.execute(query, (board.id, count, start)).fetchall()
            if len(found) != count:
                skipped = max(start - _count(db, "runs WHERE ranked AND", board), 0)
                query = f"""{_LISTED} AND listed AND NOT ranked
                            ORDER BY runs.submitted, submission_id LIMIT ? OFFSET ?"""
                found += db.execute(query, (board.id, count - len(found), skipped)).fetchall()
        else:
            total = _count(db, "bests WHERE", board)
            query = f"""{_COLUMNS} FROM bests CROSS JOIN runs ON runs.id = run_id {_WITH_SUBMISSION}
                        WHERE bests.board_id = ? ORDER BY bests.score_s, bests.submitted, run_id
                        LIMIT ? OFFSET ?"""
            found = db.execute(query, (board.id, count, start)).fetchall()
        baseline_s = _baseline_score(db, board)
    rows = [
        _row(run, baseline_s, start + index + 1, found[index - 1] if index else None)
        for index, run in enumerate(found)
    ]
    return Standings(board, tuple(rows[offset - start :]), total)


def history(store: Store, board: Board, user: str | None = None, limit: int = -1) -> list[Row]:
    """The newest entries, oldest first and without ranks."""
    with store.database.read() as db:
        query = f"""{_LISTED} AND listed AND runs.user = coalesce(?, runs.user)
                    ORDER BY runs.submitted DESC, submission_id DESC LIMIT ?"""
        return _unplaced(db, board, db.execute(query, (board.id, user, limit)).fetchall()[::-1])


def record_holders(store: Store, board: Board) -> list[Row]:
    """The entries that led the board when they were submitted, oldest first."""
    # From today's record backwards: one pass along the index on scores, all of it inside SQLite.
    query = f"""{_LISTED} AND ranked AND score_s >= ? AND (runs.submitted, submission_id) < (?, ?)
                {_BY_SCORE} LIMIT 1"""
    holders = []
    before = (0.0, "~", 0)
    with store.database.read() as db:
        while run := db.execute(query, (board.id, *before)).fetchone():
            holders.append(run)
            before = (run["score_s"], run["submitted"], run["submission_id"])
        return _unplaced(db, board, holders[::-1])


def placing(store: Store, entry_id: int) -> Placing:
    with store.database.read() as db:
        query = "SELECT * FROM runs WHERE submission_id = ? ORDER BY position DESC LIMIT 1"
        run = db.execute(query, (entry_id,)).fetchone()
        if not (run and run["ranked"]):
            return Placing()
        users, ahead, is_best = db.execute(
            """SELECT count(*),
                   sum(user != :user
                       AND (score_s, submitted, run_id) < (:score_s, :submitted, :id)),
                   max(run_id = :id)
               FROM bests WHERE board_id = :board_id""",
            dict(run),
        ).fetchone()
        previous = db.execute(
            """SELECT submission_id FROM runs WHERE ranked AND board_id = :board_id AND user = :user
               AND (submitted, submission_id) < (:submitted, :submission_id)
               ORDER BY score_s LIMIT 1""",
            dict(run),
        ).fetchone()
    return Placing(ahead + 1, users, bool(is_best), previous[0] if previous else None)


def _count(db: sqlite3.Connection, source: str, board: Board) -> int:
    return db.execute(f"SELECT count(*) FROM {source} board_id = ?", (board.id,)).fetchone()[0]


def _baseline_score(db: sqlite3.Connection, board: Board) -> float | None:
    query = "SELECT min(score_s) FROM bests WHERE board_id = ? AND user = ?"
    return db.execute(query, (board.id, board.baseline)).fetchone()[0]


def _unplaced(db: sqlite3.Connection, board: Board, runs: Sequence[sqlite3.Row]) -> list[Row]:
    baseline_s = _baseline_score(db, board)
    return [_row(run, baseline_s, None, None) for run in runs]


def _estimate(run: sqlite3.Row) -> stats.Estimate:
    return stats.Estimate(run["score_s"], run["error_s"], run["freedom"])


def _row(
    run: sqlite3.Row, baseline_s: float | None, rank: int | None, above: sqlite3.Row | None
) -> Row:
    score = run["score_s"] if run["ranked"] else None
    low, high = _estimate(run).interval if score else (None, None)
    tied = False
    if score and above:
        alternated = above["sitting"] == run["sitting"]
        tied = difference(_estimate(above), _estimate(run), alternated).verdict is Verdict.UNCLEAR
        tied |= score - above["score_s"] < above["tie_s"]
    return Row(
        rank=rank if score else None,
        user=run["user"],
        id=run["submission_id"],
        file=run["file"],
        submitted=run["submitted"],
        status=Status(run["status"]),
        disqualified=bool(run["disqualified"]),
        score_s=score,
        score_low_s=low,
        score_high_s=high,
        speedup=baseline_s / score if baseline_s and score else None,
        tied=tied,
        warned=bool(run["warned"]),
        cases_s=tuple(json.loads(run["cases_s"])) if score else (),
    )

"""Lists of submissions, for the account page and the organiser's. No result is loaded."""

from dataclasses import dataclass

from kernelcup.board.database import Database
from kernelcup.result import Status
from kernelcup.server.queue import CANCELLED

STATUSES = ("queued", "running", *map(str, Status), "disqualified", CANCELLED, "no result")

_SUBMISSIONS = f"""
    SELECT submissions.id, submissions.user, problem, file, submissions.submitted,
        coalesce(job.mode, run.mode) AS mode,
        CASE WHEN disqualified != '' THEN 'disqualified'
             WHEN state IN ('queued', 'running') THEN state
             WHEN error = '{CANCELLED}' THEN error
             ELSE coalesce(run.status, 'no result') END AS status,
        run.score_s,
        state = 'queued' AND run.id IS NULL AS can_cancel,
        (SELECT name FROM jobs JOIN users ON users.id = uploader_id
         WHERE submission_id = submissions.id) AS uploader,
        (SELECT best.submission_id FROM bests JOIN runs AS best ON best.id = run_id
         WHERE bests.board_id = run.board_id AND bests.user = submissions.user) AS best_id
    FROM submissions
    LEFT JOIN jobs AS job ON job.id = (
        SELECT max(id) FROM jobs WHERE submission_id = submissions.id)
    LEFT JOIN runs AS run ON run.id = (
        SELECT id FROM runs WHERE submission_id = submissions.id ORDER BY position DESC LIMIT 1)
"""


@dataclass(frozen=True)
class Listed:
    id: int
    user: str
    problem: str
    file: str
    submitted: str
    mode: str
    status: str
    """One of `STATUSES`."""
    score_s: float | None
    can_cancel: bool
    uploader: str | None
    """Which member of a team sent it."""
    best_id: int | None
    """The same user's best entry on the same board."""


def newest_first(
    database: Database,
    limit: int,
    offset: int,
    *,
    user: str = "",
    problem: str = "",
    mode: str = "",
    status: str = "",
) -> tuple[list[Listed], int]:
    """One page of those that match every filter given, and how many match in all."""
    given = {"user": user, "problem": problem, "mode": mode, "status": status}
    filters = {column: value for column, value in given.items() if value}
    source = f"({_SUBMISSIONS}) WHERE {' AND '.join(f'{key} = ?' for key in filters) or 'TRUE'}"
    with database.read() as db:
        (total,) = db.execute(f"SELECT count(*) FROM {source}", [*filters.values()]).fetchone()
        query = f"SELECT * FROM {source} ORDER BY id DESC LIMIT ? OFFSET ?"
        rows = db.execute(query, [*filters.values(), limit, offset])
        return [Listed(*row) for row in rows], total

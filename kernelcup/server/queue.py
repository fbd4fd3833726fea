"""The durable queue. It lives in the store, so a job and its result commit together.

It is a fair queue, round robin over its owners: each user or team, and the organisers as one. A
job's `turn` is the round after its owner's previous job's, or the round now running if that is
later. Someone who queues a hundred files delays a newcomer by one at most.

In the `jobs` table, `lane` is the owner and `ticket` the id of the attempt in progress.
"""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from kernelcup.board.model import Entry, JobState, JobStatus, timestamp
from kernelcup.board.store import Store, new_uid
from kernelcup.entries import selection
from kernelcup.result import Mode
from kernelcup.server import devices
from kernelcup.server.accounts import User

MAX_ATTEMPTS = 3
PROFILE = "profile"
"""popcorn-cli's fourth mode: a benchmark, whose cases are then traced."""
MODES = (Mode.LEADERBOARD.value, Mode.TEST.value, Mode.BENCHMARK.value, PROFILE)
CANCELLED = "cancelled"
SKIPPED = "skipped"
"""These two begin the `error` of a job that ended without a result, yet through no fault."""

_WITH_SUBMISSION = """SELECT jobs.*, user, problem FROM jobs
                      CROSS JOIN submissions ON submissions.id = submission_id"""


@dataclass(frozen=True)
class Job:
    """One attempt at running a submission."""

    attempt_id: str
    entry_id: int
    gpu: str
    mode: str
    uploader_id: int | None


class Queue:
    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store.database

    def add(
        self,
        entry_id: int,
        gpu: str,
        mode: str = Mode.LEADERBOARD,
        uploader: User | None = None,
        *,
        is_final: bool = False,
    ) -> None:
        """With no uploader it is the organisers' job. `is_final` is for the final rejudge."""
        values = {"id": entry_id, "gpu": gpu, "mode": mode, "now": timestamp(), "final": is_final}
        values |= {"owner": uploader.entrant if uploader else "", "by": uploader and uploader.id}
        with self._database.write() as db:
            self.register_gpu(gpu)
            db.execute(
                """INSERT INTO jobs
                       (submission_id, lane, uploader_id, gpu, mode, is_final, created, turn)
                   VALUES (:id, :owner, :by, :gpu, :mode, :final, :now, max(
                       (SELECT turn FROM gpus WHERE name = :gpu),
                       (SELECT coalesce(max(turn) + 1, 0) FROM jobs
                        WHERE lane = :owner AND gpu = :gpu)))""",
                values,
            )

    def rejudge(self, entry_id: int, *, is_final: bool = False) -> bool:
        """Queues it again, unless it is waiting, has no source, or was never meant to be ranked."""
        with self._database.write():
            entry, last = self._store.entry(entry_id), self.status(entry_id)
            if last and not (last.is_over and last.mode == Mode.LEADERBOARD):
                return False
            if last and last.error == CANCELLED:
                return False
            if not last:
                selection.check_rankable(entry)
            if self._store.blob(entry.source_sha256) is None:
                return False
            gpu = last.gpu if last else devices.short_name(entry.runs[-1].result.device)
            self.add(entry_id, gpu, is_final=is_final)
            self.reconsider(entry)
        return True

    def reconsider(self, entry: Entry) -> None:
        """It may now beat the entry that its owner's final rejudge took, unless it is that one."""
        with self._database.write() as db:
            query = "SELECT 1 FROM jobs WHERE is_final AND submission_id = ?"
            if not db.execute(query, (entry.id,)).fetchone():
                self.void_final_rejudge(entry.problem, entry.user)

    def void_final_rejudge(self, problem: str, owner: str | None = None) -> None:
        """For when the entries that the final rejudge took may no longer be the best."""
        with self._database.write() as db:
            db.execute(
                """UPDATE jobs SET is_final = FALSE WHERE is_final AND EXISTS (
                       SELECT 1 FROM submissions WHERE id = submission_id
                       AND problem = ? AND user = coalesce(?, user))""",
                (problem, owner),
            )

    def has_final_rejudge(self, problem: str) -> bool:
        with self._database.read() as db:
            query = f"{_WITH_SUBMISSION} WHERE is_final AND problem = ? LIMIT 1"
            return bool(db.execute(query, (problem,)).fetchone())

    def change_owner(self, old: str, new: str) -> None:
        with self._database.write() as db:
            db.execute("UPDATE jobs SET lane = ? WHERE lane = ?", (new, old))

    def claim(self, gpu: str) -> Job | None:
        query = "SELECT * FROM jobs WHERE state = 'queued' AND gpu = ? ORDER BY turn, id LIMIT 1"
        with self._database.read() as db:  # Idle workers ask often, and should hold up no writer.
            if not db.execute(query, (gpu,)).fetchone():
                return None
        with self._database.write() as db:
            if not (row := db.execute(query, (gpu,)).fetchone()):
                return None
            job = Job(new_uid(), row["submission_id"], gpu, row["mode"], row["uploader_id"])
            db.execute(
                """UPDATE jobs SET state = 'running', attempts = attempts + 1, ticket = ?,
                   started = ? WHERE id = ?""",
                (job.attempt_id, timestamp(), row["id"]),
            )
            db.execute("UPDATE gpus SET turn = max(turn, ?) WHERE name = ?", (row["turn"], gpu))
        return job

    def finish(self, job: Job, *, error: str = "") -> bool:
        """False if the attempt no longer counts: then nothing of it may be recorded."""
        state = JobState.FAILED if error else JobState.DONE
        with self._database.write() as db:
            query = """UPDATE jobs SET state = ?, error = ?, finished = ?,
                       ticket = NULL WHERE ticket = ?"""
            values = (state, error, timestamp(), job.attempt_id)
            return bool(db.execute(query, values).rowcount)

    def retry(self, job: Job, why: str) -> None:
        """The attempt failed for want of a result. The job keeps its turn."""
        with self._database.write() as db:
            query = "SELECT 1 FROM jobs WHERE ticket = ? AND attempts >= ?"
            if db.execute(query, (job.attempt_id, MAX_ATTEMPTS)).fetchone():
                self.finish(job, error=f"gave up after {MAX_ATTEMPTS} attempts: {why}")
            else:
                self._requeue(db, job, refund=0)

    def release(self, job: Job) -> None:
        """The attempt never started, or the server is stopping: it is not counted."""
        with self._database.write() as db:
            self._requeue(db, job, refund=1)

    def cancel(self, entry_id: int) -> None:
        with self._database.write() as db:
            db.execute(
                """UPDATE jobs SET state = 'failed', error = ?, finished = ?, ticket = NULL
                   WHERE submission_id = ? AND state IN ('queued', 'running')""",
                (CANCELLED, timestamp(), entry_id),
            )

    def running(self) -> list[Job]:
        with self._database.read() as db:
            query = """SELECT ticket, submission_id, gpu, mode, uploader_id FROM jobs
                       WHERE state = 'running'"""
            return [Job(*row) for row in db.execute(query)]

    def given_up(self, problem: str | None = None) -> list[int]:
        """The ranked uploads whose newest job ended without a result, through some fault."""
        with self._database.read() as db:
            query = f"""{_WITH_SUBMISSION}
                        WHERE state = 'failed' AND mode = ? AND error != ? AND error NOT LIKE ?
                        AND problem = coalesce(?, problem) AND disqualified = ''
                        AND jobs.id = (SELECT max(id) FROM jobs
                                       WHERE submission_id = submissions.id)"""
            values = (Mode.LEADERBOARD, CANCELLED, f"{SKIPPED}%", problem)
            return [row["submission_id"] for row in db.execute(query, values)]

    def unfinished(self, problem: str) -> list[int]:
        """The problem's submissions that have a ranked run waiting or in progress."""
        with self._database.read() as db:
            query = f"""{_WITH_SUBMISSION} WHERE state IN ('queued', 'running')
                        AND mode = ? AND problem = ?"""
            return [row["submission_id"] for row in db.execute(query, (Mode.LEADERBOARD, problem))]

    def status(self, entry_id: int) -> JobStatus | None:
        """Of the submission's newest job."""
        with self._database.read() as db:
            query = f"{_WITH_SUBMISSION} WHERE submission_id = ? ORDER BY jobs.id DESC LIMIT 1"
            if not (row := db.execute(query, (entry_id,)).fetchone()):
                return None
            if row["state"] != JobState.QUEUED:
                return _status(row, None)
            query = """SELECT count(*) FROM jobs WHERE state = 'queued' AND gpu = :gpu
                       AND (turn, id) < (:turn, :id)"""
            return _status(row, db.execute(query, dict(row)).fetchone()[0])

    def listing(self, gpu: str, limit: int) -> Sequence[JobStatus]:
        """The running jobs, and the first of those that wait, in the order they will start."""
        query = f"{_WITH_SUBMISSION} WHERE state = ? AND gpu = ? ORDER BY turn, jobs.id LIMIT ?"
        with self._database.read() as db:
            running = [_status(row, None) for row in db.execute(query, ("running", gpu, -1))]
            waiting = db.execute(query, ("queued", gpu, limit))
            return running + [_status(row, ahead) for ahead, row in enumerate(waiting)]

    def length(self, gpu: str) -> int:
        with self._database.read() as db:
            query = "SELECT count(*) FROM jobs WHERE state = 'queued' AND gpu = ?"
            return db.execute(query, (gpu,)).fetchone()[0]

    def nth_newest(self, owner: str, count: int) -> str | None:
        """When the owner's `count`-th newest job was queued. Deleted submissions still count."""
        with self._database.read() as db:
            query = "SELECT created FROM jobs WHERE lane = ? ORDER BY created DESC LIMIT 1 OFFSET ?"
            row = db.execute(query, (owner, count - 1)).fetchone()
        return row[0] if row else None

    def register_gpu(self, gpu: str) -> None:
        with self._database.write() as db:
            db.execute("INSERT OR IGNORE INTO gpus (name) VALUES (?)", (gpu,))

    def known_gpus(self) -> list[str]:
        with self._database.read() as db:
            return [row[0] for row in db.execute("SELECT name FROM gpus ORDER BY name")]

    def _requeue(self, db: sqlite3.Connection, job: Job, refund: int) -> None:
        db.execute(
            """UPDATE jobs SET state = 'queued', attempts = attempts - ?, ticket = NULL,
               started = NULL WHERE ticket = ?""",
            (refund, job.attempt_id),
        )


def _status(row: sqlite3.Row, ahead: int | None) -> JobStatus:
    same = ("user", "problem", "gpu", "mode", "attempts", "error", "created", "started", "finished")
    fields = {key: row[key] for key in same}
    return JobStatus(id=row["submission_id"], state=JobState(row["state"]), ahead=ahead, **fields)

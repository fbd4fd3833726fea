"""Submissions and their runs: every write to the board's tables, and reading one entry back."""

import dataclasses
import hashlib
import json
import math
import os
import sqlite3
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from kernelcup import records, shipped
from kernelcup.board import names
from kernelcup.board.database import FILE_NAME, Database, StoreError
from kernelcup.board.model import Entry, Run, timestamp
from kernelcup.board.schema import MIGRATIONS
from kernelcup.errors import RecordError, UsageError
from kernelcup.problem import Problem
from kernelcup.result import Mode, Result, Timer
from kernelcup.submission import Submission


class UnknownEntryError(UsageError):
    def __init__(self, entry_id: int) -> None:
        super().__init__(f"there is no submission {entry_id}")


def new_uid() -> str:
    return uuid.uuid4().hex


def new_run(problem: Problem, result: Result, sitting: str = "") -> Run:
    baseline = names.shipped_user(problem.baseline) if problem.baseline else ""
    return Run(new_uid(), sitting or new_uid(), result, baseline)


class Store:
    """Each method is one transaction; several become one inside `store.database.write()`."""

    def __init__(self, home: Path | None) -> None:
        self.database = Database(home)
        self.database.migrate("board", MIGRATIONS)

    @classmethod
    def for_reading(cls, home: Path) -> Self:
        """Where there is no store yet, an empty one, and nothing is left on disk."""
        return cls(home if (home / FILE_NAME).exists() else None)

    def add_submission(self, problem: Problem, user: str, submission: Submission) -> int:
        with self.database.write() as db:
            if not problem.folder.is_relative_to(shipped.PROBLEMS):
                folder = os.fsencode(problem.folder)
                db.execute("REPLACE INTO problem_folders VALUES (?, ?)", (problem.name, folder))
            entry = Entry(
                id=0,
                uid=new_uid(),
                problem=problem.name,
                user=user,
                file=submission.name,
                submitted=timestamp(),
                source_sha256=self.add_blob(submission.source.encode()),
                files={path: self.add_blob(content) for path, content in submission.files.items()},
            )
            return self.add_entry(entry)

    def add_entry(self, entry: Entry) -> int:
        """Stores all but its runs, under a new id. Its sources are blobs, added separately."""
        values = vars(entry) | {
            "user": names.user_name(entry.user, allow_reserved=True),
            "file": names.file_name(entry.file),
            "files": json.dumps(entry.files),
            "library": json.dumps(entry.library),
        }
        with self.database.write() as db:
            return db.execute(
                """INSERT INTO submissions VALUES (NULL, :uid, :problem, :user, :file, :submitted,
                   :source_sha256, :files, :library, :disqualified) RETURNING id""",
                values,
            ).fetchone()[0]

    def add_blob(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        with self.database.write() as db:
            db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, content))
        return digest

    def add_library(self, entry_id: int, files: Mapping[str, bytes]) -> None:
        with self.database.write():
            self.extend_snapshot(entry_id, {path: self.add_blob(files[path]) for path in files})

    def extend_snapshot(self, entry_id: int, hashes: Mapping[str, str]) -> None:
        """Adds files, by path, to the entry's copy of the library. Those it holds stay."""
        with self.database.write() as db:
            held = json.loads(self._submission_row(db, entry_id)["library"])
            query = "UPDATE submissions SET library = ? WHERE id = ?"
            db.execute(query, (json.dumps({**hashes, **held}), entry_id))

    def add_run(self, entry_id: int, run: Run, position: int | None = None) -> None:
        """Adds the entry's newest run, or with `position` one that has so many before it.

        On each board the newest leaderboard run counts. No clock is asked which that is.
        """
        result = run.result
        check_score(result)
        estimate = result.estimate if result.score_s else (None, None, None)
        times = [case.estimate.value for case in result.timed_cases] if result.score_s else []
        tie_s = result.score_slack_s if result.score_s and result.timer is Timer.PORTABLE else 0
        with self.database.write() as db:
            owner = self._submission_row(db, entry_id)
            if owner["problem"] != result.problem:
                raise RecordError(f"a result for {result.problem} is not one of {owner['problem']}")
            if position is None:
                query = "SELECT count(*) FROM runs WHERE submission_id = ?"
                (position,) = db.execute(query, (entry_id,)).fetchone()
            db.execute(
                "UPDATE runs SET position = position + 1 WHERE submission_id = ? AND position >= ?",
                (entry_id, position),
            )
            (run_id,) = db.execute(
                """INSERT INTO runs (uid, submission_id, board_id, user, submitted, sitting,
                       started, mode, status, score_s, error_s, freedom, cases_s, warned, position,
                       tie_s)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id""",
                (
                    *(run.uid, entry_id, _board_id(db, run), owner["user"], owner["submitted"]),
                    *(run.sitting, result.started, result.mode, result.status, result.score_s),
                    *(*estimate[1:], json.dumps(times), bool(result.warnings), position, tie_s),
                ),
            ).fetchone()
            secret = result.secret and json.dumps(records.to_json(result.secret))
            public = json.dumps(result.public().to_json(), separators=(",", ":"))
            db.execute("INSERT INTO results VALUES (?, ?, ?)", (run_id, public, secret))
            _rerank(db, entry_id)

    def disqualify(self, entry_id: int, reason: str) -> None:
        """An empty reason reinstates it."""
        with self.database.write() as db:
            self._submission_row(db, entry_id)
            query = "UPDATE submissions SET disqualified = ? WHERE id = ?"
            db.execute(query, (names.storable(reason), entry_id))
            _rerank(db, entry_id)

    def rename_user(self, old: str, new: str) -> None:
        """Gives every entry of `old` to `new`, who may have some already."""
        new = names.user_name(new)
        with self.database.write() as db:
            db.execute("DELETE FROM bests WHERE user = ?", (old,))
            for entry_id in self.entry_ids(user=old):
                db.execute("UPDATE submissions SET user = ? WHERE id = ?", (new, entry_id))
                db.execute("UPDATE runs SET user = ? WHERE submission_id = ?", (new, entry_id))
                _rerank(db, entry_id)

    def delete(self, entry_id: int) -> None:
        with self.database.write() as db:
            row = self._submission_row(db, entry_id)
            self.disqualify(entry_id, "deleted")  # Takes it off its boards.
            db.execute("DELETE FROM submissions WHERE id = ?", (entry_id,))
            db.executemany(
                """DELETE FROM blobs WHERE sha256 = :hash AND NOT EXISTS (SELECT 1 FROM submissions
                   WHERE source_sha256 = :hash OR instr(library || files, :hash))""",
                [
                    {"hash": own}
                    for own in (row["source_sha256"], *json.loads(row["files"]).values())
                ],
            )

    def entry(self, entry_id: int, *, secrets: bool = False) -> Entry:
        with self.database.read() as db:
            row = dict(self._submission_row(db, entry_id))
            stored = db.execute(
                """SELECT uid, sitting, baseline, public, secret
                   FROM runs JOIN results ON run_id = runs.id JOIN boards ON board_id = boards.id
                   WHERE submission_id = ? ORDER BY position""",
                (entry_id,),
            ).fetchall()
        try:
            row |= {key: json.loads(row[key]) for key in ("files", "library")}
            return Entry(**row, runs=tuple(_run(found, secrets) for found in stored))
        except (ValueError, RecordError) as error:
            raise StoreError(f"submission {entry_id} is damaged in the store: {error}") from None

    def entry_ids(self, problem: str | None = None, user: str | None = None) -> list[int]:
        # With a user, by the index on users: one user has few entries, one problem may have all.
        query = f"""SELECT id FROM submissions WHERE problem = coalesce(:problem, problem)
                    {"AND user = :user" if user else ""} ORDER BY id"""
        with self.database.read() as db:
            return [row[0] for row in db.execute(query, {"problem": problem, "user": user})]

    def stored_user(self, name: str) -> str:
        """The one user who is called so but for letter case or spacing, else the name itself."""
        name = names.user_name(name, allow_reserved=True)
        with self.database.read() as db:
            users = [row[0] for row in db.execute("SELECT DISTINCT user FROM submissions")]
        alike = [user for user in users if names.folded(user) == names.folded(name)]
        return alike[0] if len(alike) == 1 else name

    def entries(self, ids: list[int], *, secrets: bool = False) -> Iterator[Entry]:
        return (self.entry(entry_id, secrets=secrets) for entry_id in ids)

    def blob(self, digest: str) -> bytes | None:
        with self.database.read() as db:
            row = db.execute("SELECT content FROM blobs WHERE sha256 = ?", (digest,)).fetchone()
        if row and hashlib.sha256(row[0]).hexdigest() != digest:
            raise StoreError(f"the file with hash {digest[:12]} is damaged in the store")
        return row[0] if row else None

    def source(self, entry: Entry) -> str:
        return self._needed(entry, entry.source_sha256).decode()

    def file(self, entry: Entry, path: str) -> bytes:
        """One of those that were stored beside its source."""
        if path not in entry.files:
            raise UsageError(f"submission {entry.id} has no file {path[:120]!r}")
        return self._needed(entry, entry.files[path])

    def submission(self, entry: Entry) -> Submission:
        """The entry as the judge takes it, with its snapshot of the library if it used that."""
        files, snapshot = (
            {path: self._needed(entry, digest) for path, digest in listed.items()}
            for listed in (entry.files, entry.library)
        )
        return Submission(entry.file, self.source(entry), files=files, library=snapshot or None)

    def problem_folder(self, problem: str) -> tuple[str, Path] | None:
        """With the name as it is stored, which in a competition need not be the folder's."""
        with self.database.read() as db:
            query = "SELECT * FROM problem_folders WHERE problem = ? COLLATE NOCASE"
            row = db.execute(query, (problem,)).fetchone()
        return (row[0], Path(os.fsdecode(row[1]))) if row else None

    def _needed(self, entry: Entry, digest: str) -> bytes:
        if (content := self.blob(digest)) is None:
            raise UsageError(f"submission {entry.id} was imported without its source")
        return content

    def _submission_row(self, db: sqlite3.Connection, entry_id: int) -> sqlite3.Row:
        query = "SELECT * FROM submissions WHERE id = ?"
        row = db.execute(query, (entry_id,)).fetchone() if 0 < entry_id < 2**63 else None
        if row is None:
            raise UnknownEntryError(entry_id)
        return row


def check_score(result: Result) -> None:
    """A score must be what its samples give. Results also come from workers and from files."""
    if result.score_s is None:
        return
    if not all(1e-12 < time < 1e6 for case in result.cases for time in case.samples_s):
        raise RecordError("the result has a time that no run can take")
    if not result.timed_cases or not math.isclose(
        result.estimate.value, result.score_s, rel_tol=1e-6
    ):
        raise RecordError("the result's score does not follow from its samples")


def _run(row: sqlite3.Row, secrets: bool) -> Run:
    document = json.loads(row["public"])
    if secrets and row["secret"]:
        document["secret"] = json.loads(row["secret"])
    return Run(row["uid"], row["sitting"], Result.from_json(document), row["baseline"])


def _board_id(db: sqlite3.Connection, run: Run) -> int:
    result = run.result
    is_ranked = result.mode is Mode.LEADERBOARD and result.score_s
    values = dataclasses.asdict(result.device) | {
        "problem": result.problem,
        "version": result.problem_version,
        "timer": result.timer,
        "baseline": run.baseline,
        "cases": json.dumps([case.spec for case in result.timed_cases] if is_ranked else []),
    }
    board = db.execute(
        """INSERT INTO boards VALUES (NULL, :problem, :version, :name, :arch, :num_cu,
               :num_chiplets, :type, :baseline, :cases, 0, :timer)
           ON CONFLICT DO UPDATE SET baseline = :baseline, cases = iif(cases = '[]', :cases, cases)
           RETURNING id, cases""",
        values,
    ).fetchone()
    if is_ranked and json.loads(board["cases"]) != json.loads(values["cases"]):
        raise RecordError("the result times other cases than the rest of its board")
    return board["id"]


def _rerank(db: sqlite3.Connection, entry_id: int) -> None:
    """Brings `listed`, `ranked`, `bests` and the revisions in line with one submission's runs."""
    user, disqualified = db.execute(
        "SELECT user, disqualified FROM submissions WHERE id = ?", (entry_id,)
    ).fetchone()
    newest = dict(
        db.execute(
            """SELECT board_id, id FROM runs WHERE submission_id = ? AND mode = 'leaderboard'
               ORDER BY position""",
            (entry_id,),
        ).fetchall()
    )
    for board_id, run_id in newest.items():
        db.execute(
            """UPDATE runs SET listed = id = :run, ranked = id = :run AND score_s NOT NULL AND :fair
               WHERE submission_id = :entry AND board_id = :board""",
            {"run": run_id, "fair": not disqualified, "entry": entry_id, "board": board_id},
        )
        db.execute("DELETE FROM bests WHERE board_id = ? AND user = ?", (board_id, user))
        db.execute(
            """INSERT INTO bests SELECT board_id, user, id, score_s, submitted FROM runs
               WHERE ranked AND board_id = ? AND user = ? ORDER BY score_s, submitted LIMIT 1""",
            (board_id, user),
        )
        db.execute("UPDATE boards SET revision = revision + 1 WHERE id = ?", (board_id,))

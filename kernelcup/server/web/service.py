"""Who may see and change what. Every route goes through here, or through `uploads`."""

import dataclasses
from http import HTTPStatus

from fastapi import HTTPException

from kernelcup.board import ranking
from kernelcup.board.model import Board, Details, Entry, JobState, Run, timestamp
from kernelcup.board.store import Store, UnknownEntryError
from kernelcup.server import standings
from kernelcup.server.accounts import Accounts, User
from kernelcup.server.competition import Competition, HostedProblem
from kernelcup.server.dates import has_passed
from kernelcup.server.extensions import Extensions
from kernelcup.server.info import ProblemInfo
from kernelcup.server.organiser import Organiser
from kernelcup.server.queue import Queue
from kernelcup.server.web.cache import BoardCache
from kernelcup.server.workers import Workers
from kernelcup.spec import without_seed


class CompetitionService:
    """A `viewer` is whoever is asking, or None without a token."""

    def __init__(self, store: Store, competition: Competition, workers: Workers) -> None:
        self.store, self.competition, self.workers = store, competition, workers
        self.queue, self.accounts = Queue(store), Accounts(store.database)
        self.extensions, self.cache = Extensions(store.database), BoardCache(store.database)

    def user(self, token: str | None) -> User:
        user = self.accounts.authenticate(token) if token else None
        if user is None:
            why = "the token is wrong or revoked" if token else "a token is needed"
            detail = f"{why}; the competition's host gives them out"
            raise HTTPException(HTTPStatus.UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})
        return user

    def organiser(self, user: User | None) -> Organiser:
        if not (user and user.is_admin):
            raise HTTPException(HTTPStatus.FORBIDDEN, "only an admin may do this")
        return Organiser(self.store, user.name)

    def problems(self, viewer: User | None) -> list[HostedProblem]:
        """Until a problem opens, only admins learn that it exists."""
        return [each for each in self.competition.problems if each.has_opened or _is_admin(viewer)]

    def find(self, name: str, viewer: User | None) -> HostedProblem | None:
        hosted = self.competition.find(name)
        return hosted if hosted and (hosted.has_opened or _is_admin(viewer)) else None

    def problem(self, name: str, viewer: User | None) -> HostedProblem:
        if hosted := self.find(name, viewer):
            return hosted
        known = ", ".join(each.name for each in self.problems(viewer)) or "none yet"
        detail = f"unknown board {name[:80]!r}; there are: {known}"
        raise HTTPException(HTTPStatus.NOT_FOUND, detail)

    def problem_info(self, hosted: HostedProblem, viewer: User | None) -> ProblemInfo:
        problem, deadline = hosted.problem, self.extensions.deadline_for(hosted, viewer)
        return ProblemInfo(
            name=problem.name,
            description=problem.description,
            version=problem.version,
            ranking_by=problem.ranking_by,
            benchmarks=tuple(map(without_seed, problem.gpu.benchmarks)),
            gpus=tuple(self.gpus(hosted)),
            deadline=timestamp(deadline) if deadline else None,
            is_over=has_passed(deadline),
            is_extended=deadline != hosted.deadline,
            opens=None if hosted.has_opened else timestamp(hosted.opens),
        )

    def gpus(self, hosted: HostedProblem) -> list[str]:
        return list(hosted.gpus or filter(self.workers.can_run, self.queue.known_gpus()))

    def boards(self, hosted: HostedProblem) -> list[Board]:
        return ranking.boards(self.store, hosted.name, hosted.problem.version)

    def standings(self, viewer: User | None) -> standings.OverallStandings:
        """The roster is not public: without a token, only the names that the boards show."""
        whole = standings.overall(self.store, self.problems(viewer))
        if viewer:
            return whole
        rows = {
            row.team or row.name: dataclasses.replace(row, name=row.team or row.name, team="")
            for row in whole.rows
            if row.place
        }
        return dataclasses.replace(whole, rows=tuple(rows.values()))

    def details(self, entry_id: int, viewer: User | None) -> Details:
        """Its owners and admins see all but the secrets; others only a ranked entry's times."""
        with self.store.database.read():
            try:
                entry = self.store.entry(entry_id)  # The secret part is never read on this side.
            except UnknownEntryError:
                raise _not_found(entry_id) from None
            placing = ranking.placing(self.store, entry_id)
            if may_see_private(viewer, entry):
                return Details(entry, placing, self.queue.status(entry_id))
        if not (entry.has_ranked_run and self.find(entry.problem, viewer)):
            raise _not_found(entry_id)
        files = {} if self.why_source_is_private(entry, viewer) else entry.files
        runs = tuple(map(_redacted, entry.runs))
        return Details(dataclasses.replace(entry, runs=runs, files=files), placing)

    def own_details(self, entry_id: int, user: User) -> Details:
        details = self.details(entry_id, user)
        if not may_see_private(user, details.entry):
            raise HTTPException(HTTPStatus.FORBIDDEN, f"submission {entry_id} is someone else's")
        return details

    def why_source_is_private(self, entry: Entry, viewer: User | None) -> str | None:
        """None if they may read it. `entry` is from `details`, so it is theirs or a ranked one."""
        if may_see_private(viewer, entry):
            return None
        hosted = self.problem(entry.problem, viewer)
        if not (self.competition.publish_sources and hosted.deadline):
            return "sources are private to their authors and the organisers"
        if not self.accounts.is_competitors(entry):
            return "the organisers' sources, such as a baseline, stay private"
        if entry.disqualified:
            return "the source of a disqualified entry stays private"
        if not has_passed(self.extensions.last_deadline(hosted)):
            return "sources are private until the deadline and every extension have passed"
        return None

    def readable(self, entry_id: int, viewer: User | None) -> Entry:
        """The entry, if they may read its source and its further files."""
        entry = self.details(entry_id, viewer).entry
        if reason := self.why_source_is_private(entry, viewer):
            raise HTTPException(HTTPStatus.FORBIDDEN, reason)
        return entry

    def submissions_of(self, user: User, problem: str | None, limit: int) -> list[Details]:
        """The newest first."""
        name = self.problem(problem, user).name if problem else None
        with self.store.database.read():
            ids = self.store.entry_ids(name, user.entrant)[::-1][:limit]
            return [self.details(entry_id, user) for entry_id in ids]

    def cancel(self, entry_id: int, user: User) -> None:
        with self.store.database.write():
            details = self.own_details(entry_id, user)
            if not can_cancel(details):
                detail = f"submission {entry_id} has already started, so it cannot be cancelled"
                raise HTTPException(HTTPStatus.CONFLICT, detail)
            self.queue.cancel(entry_id)
            self._record_if_anothers(details.entry, user, "cancel", "Cancelled")

    def delete(self, entry_id: int, user: User) -> None:
        with self.store.database.write():
            entry = self.own_details(entry_id, user).entry
            hosted = self.competition.find(entry.problem)
            is_over = hosted and has_passed(self.extensions.deadline_for(hosted, user))
            if not user.is_admin and (entry.disqualified or is_over):
                why = "it was disqualified" if entry.disqualified else "the deadline has passed"
                raise HTTPException(HTTPStatus.FORBIDDEN, f"it cannot be deleted: {why}")
            self.queue.cancel(entry_id)
            self.store.delete(entry_id)
            self._record_if_anothers(entry, user, "delete", "Deleted")

    def _record_if_anothers(self, entry: Entry, user: User, action: str, verb: str) -> None:
        if entry.user != user.entrant:
            self.organiser(user).record(action, f"{verb} submission {entry.id} of {entry.user}.")


def may_see_private(viewer: User | None, entry: Entry) -> bool:
    return viewer is not None and (viewer.is_admin or viewer.entrant == entry.user)


def can_cancel(details: Details) -> bool:
    """An upload that waits for its first run. Nobody gets out of a rejudge this way."""
    return bool(details.job and details.job.state is JobState.QUEUED and not details.entry.runs)


def _is_admin(viewer: User | None) -> bool:
    return viewer is not None and viewer.is_admin


def _not_found(entry_id: int) -> HTTPException:
    detail = f"there is no submission {entry_id} that you may see"
    return HTTPException(HTTPStatus.NOT_FOUND, detail)


def _redacted(run: Run) -> Run:
    """Logs and tracebacks quote the source."""
    cases = tuple(dataclasses.replace(case, message="") for case in run.result.cases)
    result = dataclasses.replace(run.result, message="", log="", cases=cases)
    return dataclasses.replace(run, result=result)

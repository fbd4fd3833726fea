"""The competition's rules, which every route goes through: who may upload and see what."""

import dataclasses
import math
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from fastapi import HTTPException, UploadFile

from kernelcup.board import names, ranking
from kernelcup.board.model import Board, Details, Entry, JobStatus, Run
from kernelcup.board.store import Store, UnknownEntryError
from kernelcup.errors import UsageError
from kernelcup.result import Mode
from kernelcup.server.accounts import Accounts, User
from kernelcup.server.competition import Competition, HostedProblem
from kernelcup.server.queue import PROFILE, Queue
from kernelcup.server.web.cache import BoardCache
from kernelcup.server.workers import Workers
from kernelcup.submission import MAX_SOURCE_BYTES, Submission

MODES = (Mode.LEADERBOARD.value, Mode.TEST.value, Mode.BENCHMARK.value, PROFILE)
TOO_LARGE = "the upload is over the limit of 1 MB"


class CompetitionService:
    def __init__(self, store: Store, competition: Competition, workers: Workers) -> None:
        self.store, self.competition, self.workers = store, competition, workers
        self.queue, self.accounts = Queue(store), Accounts(store.database)
        self.cache = BoardCache(store.database)

    def user(self, token: str | None) -> User:
        user = self.accounts.authenticate(token) if token else None
        if user is None:
            why = "the token is wrong or revoked" if token else "a token is needed"
            detail = f"{why}; the competition's host gives them out"
            raise HTTPException(HTTPStatus.UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})
        return user

    def hosted(self, name: str) -> HostedProblem:
        if hosted := self.competition.find(name):
            return hosted
        known = ", ".join(hosted.problem.name for hosted in self.competition.problems)
        raise HTTPException(
            HTTPStatus.NOT_FOUND, f"unknown board {name[:80]!r}; there are: {known}"
        )

    def gpus(self, hosted: HostedProblem) -> list[str]:
        return list(hosted.gpus or filter(self.workers.can_run, self.queue.known_gpus()))

    def boards(self, hosted: HostedProblem) -> list[Board]:
        return ranking.boards(self.store, hosted.problem.name, hosted.problem.version)

    def accept(
        self, user: User, upload: UploadFile, problem: str | None, gpu: str | None, mode: str
    ) -> JobStatus:
        """Where `problem` or `gpu` is missing, the file's `#!POPCORN` lines decide."""
        if mode.lower() not in MODES:
            detail = f"unknown mode {mode[:80]!r}; there are: {', '.join(MODES)}"
            raise HTTPException(HTTPStatus.BAD_REQUEST, detail)
        submission = _read(upload)
        hosted = self._chosen_hosted(problem or submission.directive("leaderboard"))
        if hosted.is_over:
            detail = f"the deadline of {hosted.problem.name} passed on {hosted.deadline:%F %R} UTC"
            raise HTTPException(HTTPStatus.FORBIDDEN, detail)
        gpu = self._chosen_gpu(hosted, gpu or submission.directive("gpu"))
        with self.store.database.write():
            self._check_rate(user)
            entry_id = self.store.add_submission(hosted.problem, user.name, submission)
            self.queue.add(entry_id, user.name, gpu, mode.lower())
            status = self.queue.status(entry_id)
        assert status
        return status

    def details(self, entry_id: int, viewer: User | None) -> Details:
        """The owner and admins see all but the secrets; others only a ranked entry's times."""
        with self.store.database.read():
            entry = self._entry(entry_id)
            placing = ranking.placing(self.store, entry_id)
            if may_see_private(viewer, entry):
                return Details(entry, placing, self.queue.status(entry_id))
        if not (entry.has_ranked_run and self.competition.find(entry.problem)):
            raise _not_found(entry_id)
        runs = tuple(map(_redacted, entry.runs))
        return Details(dataclasses.replace(entry, runs=runs), placing)

    def own_details(self, entry_id: int, user: User) -> Details:
        details = self.details(entry_id, user)
        if not may_see_private(user, details.entry):
            raise HTTPException(HTTPStatus.FORBIDDEN, f"submission {entry_id} is someone else's")
        return details

    def may_read_source(self, entry: Entry, viewer: User | None) -> bool:
        """`entry` is from `details`, so anyone but its owner has only got a ranked one."""
        hosted = self.competition.find(entry.problem)
        return may_see_private(viewer, entry) or bool(hosted and hosted.is_over)

    def source(self, entry_id: int, viewer: User | None) -> str:
        entry = self.details(entry_id, viewer).entry
        if not self.may_read_source(entry, viewer):
            raise HTTPException(HTTPStatus.FORBIDDEN, "sources are private until the deadline")
        return self.store.source(entry)

    def submissions_of(self, user: User, problem: str | None, limit: int) -> list[Details]:
        """The newest first."""
        name = self.hosted(problem).problem.name if problem else None
        with self.store.database.read():
            ids = self.store.entry_ids(name, user.name)[::-1][:limit]
            return [self.details(entry_id, user) for entry_id in ids]

    def delete(self, entry_id: int, user: User) -> None:
        with self.store.database.write():
            entry = self.own_details(entry_id, user).entry
            hosted = self.competition.find(entry.problem)
            if not user.is_admin and (entry.disqualified or (hosted and hosted.is_over)):
                why = "it was disqualified" if entry.disqualified else "the deadline has passed"
                raise HTTPException(HTTPStatus.FORBIDDEN, f"it cannot be deleted: {why}")
            self.queue.cancel(entry_id)
            self.store.delete(entry_id)

    def _entry(self, entry_id: int) -> Entry:
        try:
            return self.store.entry(entry_id)  # The secret part is never read on this side.
        except UnknownEntryError:
            raise _not_found(entry_id) from None

    def _chosen_hosted(self, name: str | None) -> HostedProblem:
        if name:
            return self.hosted(name)
        if len(self.competition.problems) == 1:
            return self.competition.problems[0]
        detail = "name the problem, or give the file a line `#!POPCORN leaderboard NAME`"
        raise HTTPException(HTTPStatus.BAD_REQUEST, detail)

    def _chosen_gpu(self, hosted: HostedProblem, wanted: str | None) -> str:
        offered = self.gpus(hosted)
        if not offered:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "no worker has joined yet")
        matching = [gpu for gpu in offered if not wanted or gpu.lower() == wanted.lower()]
        if len(matching) != 1:
            fault = f"unknown GPU {wanted[:80]!r}" if wanted else "name a GPU"
            detail = f"{fault}; {hosted.problem.name} runs on: {', '.join(offered)}"
            raise HTTPException(HTTPStatus.BAD_REQUEST, detail)
        if not self.workers.can_run(matching[0]):
            detail = f"this server has no worker for {matching[0]}"
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail)
        return matching[0]

    def _check_rate(self, user: User) -> None:
        limit = self.competition.hourly_limit
        if not (limit and (oldest := self.queue.nth_newest(user.name, limit))):
            return
        wait = datetime.fromisoformat(oldest) + timedelta(hours=1) - datetime.now(UTC)
        if (seconds := math.ceil(wait.total_seconds())) > 0:
            detail = (
                f"the limit is {limit} uploads an hour; try again in {math.ceil(seconds / 60)} min"
            )
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, detail, {"Retry-After": str(seconds)})


def may_see_private(viewer: User | None, entry: Entry) -> bool:
    return viewer is not None and (viewer.is_admin or viewer.name == entry.user)


def _not_found(entry_id: int) -> HTTPException:
    return HTTPException(
        HTTPStatus.NOT_FOUND, f"there is no submission {entry_id} that you may see"
    )


def _read(upload: UploadFile) -> Submission:
    content = upload.file.read(MAX_SOURCE_BYTES + 1)
    if len(content) > MAX_SOURCE_BYTES:
        raise HTTPException(HTTPStatus(413), TOO_LARGE)
    try:
        submission = Submission.from_bytes(names.file_name(upload.filename or ""), content)
    except UsageError as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None
    if not submission.source.strip():
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the file is empty")
    return submission


def _redacted(run: Run) -> Run:
    """Logs and tracebacks quote the source."""
    cases = tuple(dataclasses.replace(case, message="") for case in run.result.cases)
    result = dataclasses.replace(run.result, message="", log="", cases=cases)
    return dataclasses.replace(run, result=result)

"""Taking an upload: which problem and GPU it is for, whether it is allowed, and queueing it."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from fastapi import HTTPException, UploadFile

from kernelcup.board import names
from kernelcup.board.model import JobStatus
from kernelcup.errors import UsageError
from kernelcup.result import Mode
from kernelcup.server.accounts import User
from kernelcup.server.competition import HostedProblem
from kernelcup.server.dates import has_passed, in_words
from kernelcup.server.queue import MODES
from kernelcup.server.web.service import CompetitionService
from kernelcup.submission import MAX_SOURCE_BYTES, Submission

TOO_LARGE = "the upload is over the limit of 1 MB"
_DOUBLE_CLICK = timedelta(seconds=10)


def read(upload: UploadFile, further: Sequence[UploadFile] | None = None) -> Submission:
    content = upload.file.read(MAX_SOURCE_BYTES + 1)
    if len(content) > MAX_SOURCE_BYTES:
        raise HTTPException(413, TOO_LARGE)
    submission = Submission.from_bytes(names.file_name(upload.filename or ""), content)
    if not submission.source.strip():
        raise UsageError("the file is empty")
    files: dict[str, bytes] = {}
    for each in further or ():
        if each.filename in files:
            raise UsageError(f"the upload has two files called {each.filename[:120]!r}")
        if each.filename:  # A browser sends a nameless part for a field that was left empty.
            files[each.filename] = each.file.read()
    return submission.with_files(files)


def accept(
    service: CompetitionService,
    user: User,
    submission: Submission,
    problem: str | None,
    gpu: str | None,
    mode: str,
    *,
    deduplicate: bool = False,
) -> JobStatus:
    """Where `problem` or `gpu` is missing, the file's `#!POPCORN` lines decide.

    With `deduplicate`, the same upload again within seconds gets the first one's job.
    """
    if (mode := mode.lower()) not in MODES:
        raise UsageError(f"unknown mode {mode[:80]!r}; there are: {', '.join(MODES)}")
    hosted = _chosen_problem(service, user, problem or submission.directive("leaderboard"))
    if mode == Mode.LEADERBOARD:
        _check_deadline(service, user, hosted)
    gpu = _chosen_gpu(service, hosted, gpu or submission.directive("gpu"))
    store, queue = service.store, service.queue
    with store.database.write():
        # Read again under the lock, or a rename at this moment would leave the entry to nobody.
        user = service.accounts.by_id(user.id)
        if deduplicate and (job := _duplicate(service, user, submission, hosted, gpu, mode)):
            return job
        _check_rate_limit(service, user)
        entry_id = store.add_submission(hosted.problem, user.entrant, submission)
        queue.add(entry_id, gpu, mode, user)
        if mode == Mode.LEADERBOARD:
            queue.void_final_rejudge(hosted.name, user.entrant)
        job = queue.status(entry_id)
    assert job
    return job


def _chosen_problem(service: CompetitionService, user: User, name: str | None) -> HostedProblem:
    if name:
        return service.problem(name, user)
    if len(problems := service.problems(user)) == 1:
        return problems[0]
    raise UsageError("name the problem, or give the file a line `#!POPCORN leaderboard NAME`")


def _check_deadline(service: CompetitionService, user: User, hosted: HostedProblem) -> None:
    deadline = service.extensions.deadline_for(hosted, user)
    if deadline and has_passed(deadline):
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            f"the deadline of {hosted.name} passed on {in_words(deadline)}; the modes test and"
            " benchmark still work",
        )


def _chosen_gpu(service: CompetitionService, hosted: HostedProblem, wanted: str | None) -> str:
    if not (offered := service.gpus(hosted)):
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "no worker has joined yet")
    matching = [gpu for gpu in offered if not wanted or gpu.lower() == wanted.lower()]
    if len(matching) != 1:
        fault = f"unknown GPU {wanted[:80]!r}" if wanted else "name a GPU"
        raise UsageError(f"{fault}; {hosted.name} runs on: {', '.join(offered)}")
    if not service.workers.can_run(matching[0]):
        detail = f"this server has no worker for {matching[0]}"
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail)
    return matching[0]


def _duplicate(
    service: CompetitionService,
    user: User,
    submission: Submission,
    hosted: HostedProblem,
    gpu: str,
    mode: str,
) -> JobStatus | None:
    for entry in service.store.entries(service.store.entry_ids(hosted.name, user.entrant)[-1:]):
        job = service.queue.status(entry.id)
        if (
            job
            and (job.gpu, job.mode, job.error) == (gpu, mode, "")
            and not has_passed(datetime.fromisoformat(entry.submitted) + _DOUBLE_CLICK)
            and service.store.source(entry) == submission.source
            and {path: service.store.file(entry, path) for path in entry.files} == submission.files
        ):
            return job
    return None


def _check_rate_limit(service: CompetitionService, user: User) -> None:
    limit = service.competition.hourly_limit
    if not (limit and (oldest := service.queue.nth_newest(user.entrant, limit))):
        return
    wait = datetime.fromisoformat(oldest) + timedelta(hours=1) - datetime.now(UTC)
    if (seconds := math.ceil(wait.total_seconds())) > 0:
        raise HTTPException(
            HTTPStatus.TOO_MANY_REQUESTS,
            f"the limit is {limit} uploads an hour{' for a team' if user.team else ''}; try again"
            f" in {math.ceil(seconds / 60)} min",
            {"Retry-After": str(seconds)},
        )

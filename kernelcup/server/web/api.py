"""Our own API, version 1. /api/v1/openapi.json describes it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Form, Query, Response, UploadFile
from fastapi.responses import PlainTextResponse

from kernelcup import records
from kernelcup.board import comparison, ranking
from kernelcup.board.model import Details, JobStatus, Standings
from kernelcup.board.transfer import entry_to_json
from kernelcup.errors import UsageError
from kernelcup.server import downloads
from kernelcup.server.accounts import User
from kernelcup.server.client import PAGE
from kernelcup.server.competition import HostedProblem
from kernelcup.server.info import CompetitionInfo, ProblemInfo
from kernelcup.server.standings import OverallStandings
from kernelcup.server.web import uploads
from kernelcup.server.web.access import Admin, Member, Service, Viewer
from kernelcup.server.web.service import CompetitionService

router = APIRouter(prefix="/api/v1", tags=["kernelcup"])

Every = Annotated[bool, Query(alias="all", description="Every entry, not each user's best.")]
Limit = Annotated[int, Query(ge=1, le=PAGE)]
Offset = Annotated[int, Query(ge=0, le=10**9)]

_MAX_HISTORY = 10_000


@dataclass(frozen=True)
class QueueInfo:
    gpu: str
    workers: int
    queued: int
    jobs: list[JobStatus]
    """Those that are running, then the first of those that wait."""


def compared(a: Details, b: Details) -> comparison.Comparison:
    runs = comparison.comparable_runs(a.entry, b.entry)
    for details, run in zip((a, b), runs, strict=True):
        if run.result.score_s is None:
            raise UsageError(f"submission {details.entry.id} has no score")
    return comparison.compare_runs(*runs).between([a.entry, b.entry])


def attachment(content: str | bytes, name: str, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=media_type)


@router.get("/competition")
def competition(service: Service, viewer: Viewer) -> CompetitionInfo:
    rules = service.competition
    return CompetitionInfo(
        name=rules.name,
        description=rules.description,
        hourly_limit=rules.hourly_limit,
        allow_kernels=rules.allow_kernels,
        problems=tuple(service.problem_info(each, viewer) for each in service.problems(viewer)),
        contact=rules.contact,
        publish_sources=rules.publish_sources,
    )


@router.get("/problems/{problem}")
def problem_info(problem: str, service: Service, viewer: Viewer) -> ProblemInfo:
    return service.problem_info(service.problem(problem, viewer), viewer)


@router.get("/problems/{problem}/download")
def download(problem: str, service: Service, viewer: Viewer) -> Response:
    """The problem's public part, as a zip file that holds one folder."""
    hosted = service.problem(problem, viewer)
    return attachment(downloads.pack(hosted.problem), f"{hosted.name}.zip", "application/zip")


@router.get("/boards", response_model=list[Standings])
async def all_boards(
    service: Service, viewer: Viewer, every: Every = False, limit: Limit = 100, offset: Offset = 0
) -> Response:
    """Every problem's boards."""
    return await _boards(service, service.problems(viewer), every, limit, offset)


@router.get("/boards/{problem}", response_model=list[Standings])
async def boards(
    service: Service,
    viewer: Viewer,
    problem: str,
    every: Every = False,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    """A board for each kind of device, on the problem's current version."""
    return await _boards(service, [service.problem(problem, viewer)], every, limit, offset)


@router.get("/history", response_model=list[Standings])
def history(
    service: Service,
    viewer: Viewer,
    problem: str = "",
    user: str = "",
    limit: Annotated[int, Query(ge=0, le=10**9, description="0 for all.")] = 40,
) -> Response:
    """Each board's newest entries, oldest first. With a token, a user stands for their team."""
    account = service.accounts.find(user) if viewer else None
    name = (
        account.entrant if isinstance(account, User) else user and service.store.stored_user(user)
    )
    most = min(limit or _MAX_HISTORY + 1, _MAX_HISTORY + 1)
    found = [
        Standings(board, tuple(rows), len(rows))
        for hosted in ([service.problem(problem, viewer)] if problem else service.problems(viewer))
        for board in service.boards(hosted)
        if (rows := ranking.history(service.store, board, name or None, most))
    ]
    if any(each.total > _MAX_HISTORY for each in found):
        raise UsageError(f"that is over {_MAX_HISTORY:,} entries; name a user or a lower limit")
    return _json(found)


@router.get("/standings", response_model=OverallStandings)
def standings(service: Service, viewer: Viewer) -> Response:
    """Everyone's points. Without a token, only users and teams that have a ranked entry."""
    return _json(service.standings(viewer))


@router.post("/submissions", status_code=202)
def submit(
    service: Service,
    user: Member,
    file: UploadFile,
    files: list[UploadFile] | None = None,
    problem: Annotated[str | None, Form()] = None,
    gpu: Annotated[str | None, Form()] = None,
    mode: Annotated[str, Form()] = "leaderboard",
) -> JobStatus:
    """Without `problem` or `gpu`, the file's `#!POPCORN` lines decide, or the only choice."""
    return uploads.accept(service, user, uploads.read(file, files), problem, gpu, mode)


@router.get("/submissions/{submission_id}", response_model=Details)
def submission(submission_id: int, service: Service, viewer: Viewer) -> Response:
    """The results of each case. Others see only a ranked entry, without messages and logs."""
    return _details(service, submission_id, viewer)


@router.get("/submissions/{submission_id}/source", response_class=PlainTextResponse)
def source(submission_id: int, service: Service, viewer: Viewer) -> str:
    """For its owners; for everyone only where the competition publishes sources."""
    return service.store.source(service.readable(submission_id, viewer))


@router.get("/submissions/{submission_id}/files/{path:path}", response_class=PlainTextResponse)
def further_file(submission_id: int, path: str, service: Service, viewer: Viewer) -> Response:
    """One of the entry's `files`, for whoever may read its source."""
    return PlainTextResponse(service.store.file(service.readable(submission_id, viewer), path))


@router.get("/submissions/{submission_id}/log", response_class=PlainTextResponse)
def log(submission_id: int, service: Service, user: Member) -> bytes:
    """For its owners: what the newest run printed before its first secret case."""
    runs = service.own_details(submission_id, user).entry.runs
    return runs[-1].result.log.encode(errors="replace") if runs else b""


@router.post("/submissions/{submission_id}/cancel", response_model=Details)
def cancel(submission_id: int, service: Service, user: Member) -> Response:
    """Takes an upload that has not started out of the queue."""
    service.cancel(submission_id, user)
    return _details(service, submission_id, user)


@router.get("/compare")
def compare(a: int, b: int, service: Service, viewer: Viewer) -> comparison.Comparison:
    return compared(service.details(a, viewer), service.details(b, viewer))


@router.get("/queue")
def queue(service: Service, viewer: Viewer, limit: Limit = 100) -> list[QueueInfo]:
    present = [gpu.lower() for gpu in service.workers.present()]
    queues = []
    with service.store.database.read():
        for gpu in service.queue.known_gpus():
            jobs = service.queue.listing(gpu, limit)
            if jobs or service.workers.can_run(gpu):
                shown = [job for job in jobs if service.find(job.problem, viewer)]
                workers, queued = present.count(gpu.lower()), service.queue.length(gpu)
                queues.append(QueueInfo(gpu, workers, queued, shown))
    return queues


@router.put("/admin/submissions/{submission_id}/disqualification", response_model=Details)
def disqualify(
    submission_id: int,
    reason: Annotated[str, Body(embed=True)],
    organiser: Admin,
    service: Service,
    user: Member,
) -> Response:
    """Takes it off the board, with a reason that is public. An empty reason reinstates it."""
    if reason:
        organiser.disqualify(submission_id, reason)
    else:
        organiser.reinstate(submission_id)
    return _details(service, submission_id, user)


@router.post("/admin/submissions/{submission_id}/rejudge", status_code=202, response_model=Details)
def rejudge(submission_id: int, organiser: Admin, service: Service, user: Member) -> Response:
    organiser.rejudge([submission_id])
    return _details(service, submission_id, user, status_code=202)


async def _boards(
    service: CompetitionService,
    problems: Sequence[HostedProblem],
    every: bool,
    limit: int,
    offset: int,
) -> Response:
    def render() -> str:
        pages = [
            ranking.standings(service.store, board, every=every, limit=limit, offset=offset)
            for hosted in problems
            for board in service.boards(hosted)
        ]
        return json.dumps(pages, default=vars)

    versions = tuple((hosted.name, hosted.problem.version) for hosted in problems)
    content = await service.cache.get((versions, every, limit, offset), render)
    return Response(content, media_type="application/json")


def _details(
    service: CompetitionService, entry_id: int, viewer: User | None, status_code: int = 200
) -> Response:
    details = service.details(entry_id, viewer)
    document = {
        "entry": entry_to_json(details.entry),
        "placing": records.to_json(details.placing),
        "job": records.to_json(details.job),
    }
    return _json(document, status_code)


def _json(document: object, status_code: int = 200) -> Response:
    """Many times faster than FastAPI's own, which validates what it sends."""
    return Response(json.dumps(document, default=vars), status_code, media_type="application/json")

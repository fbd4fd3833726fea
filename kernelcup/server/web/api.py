"""Our own API, version 1. /api/v1/openapi.json describes it."""

import json
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Form, Query, Response, UploadFile
from fastapi.responses import PlainTextResponse

from kernelcup import records
from kernelcup.board import comparison, ranking
from kernelcup.board.model import Details, JobStatus, Standings, timestamp
from kernelcup.board.transfer import entry_to_json
from kernelcup.errors import UsageError
from kernelcup.server.accounts import User
from kernelcup.server.client import PAGE
from kernelcup.server.competition import HostedProblem
from kernelcup.server.web.access import Member, Service, Viewer, require_admin
from kernelcup.server.web.service import CompetitionService
from kernelcup.spec import Spec, without_seed

router = APIRouter(prefix="/api/v1", tags=["kernelcup"])
_admin_only = [Depends(require_admin)]

Every = Annotated[bool, Query(alias="all", description="Every entry, not each user's best.")]
Limit = Annotated[int, Query(ge=1, le=PAGE)]
Offset = Annotated[int, Query(ge=0, le=10**9)]


@dataclass(frozen=True)
class ProblemInfo:
    name: str
    description: str
    version: str
    ranking_by: str
    benchmarks: list[Spec]
    gpus: list[str]
    deadline: str | None
    is_over: bool


@dataclass(frozen=True)
class CompetitionInfo:
    name: str
    description: str
    hourly_limit: int
    allow_kernels: bool
    problems: list[ProblemInfo]


@dataclass(frozen=True)
class QueueInfo:
    gpu: str
    workers: int
    queued: int
    jobs: list[JobStatus]
    """Those that are running, then the first of those that wait."""


def problem_info(service: CompetitionService, hosted: HostedProblem) -> ProblemInfo:
    problem = hosted.problem
    return ProblemInfo(
        name=problem.name,
        description=problem.description,
        version=problem.version,
        ranking_by=problem.ranking_by,
        benchmarks=[without_seed(spec) for spec in problem.gpu.benchmarks],
        gpus=service.gpus(hosted),
        deadline=timestamp(hosted.deadline) if hosted.deadline else None,
        is_over=hosted.is_over,
    )


def compared(a: Details, b: Details) -> comparison.Comparison:
    runs = comparison.comparable_runs(a.entry, b.entry)
    for details, run in zip((a, b), runs, strict=True):
        if run.result.score_s is None:
            raise UsageError(f"submission {details.entry.id} has no score")
    return comparison.compare_runs(*runs)


@router.get("/competition")
def competition(service: Service) -> CompetitionInfo:
    rules = service.competition
    problems = [problem_info(service, hosted) for hosted in rules.problems]
    return CompetitionInfo(
        rules.name, rules.description, rules.hourly_limit, rules.allow_kernels, problems
    )


@router.get("/boards", response_model=list[Standings])
async def all_boards(
    service: Service, every: Every = False, limit: Limit = 100, offset: Offset = 0
) -> Response:
    """Every problem's boards."""
    return await _standings(service, service.competition.problems, every, limit, offset)


@router.get("/boards/{problem}", response_model=list[Standings])
async def boards(
    service: Service,
    problem: str,
    every: Every = False,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    """A board for each kind of device, on the problem's current version."""
    return await _standings(service, (service.hosted(problem),), every, limit, offset)


@router.post("/submissions", status_code=202)
def submit(
    service: Service,
    user: Member,
    file: UploadFile,
    problem: Annotated[str | None, Form()] = None,
    gpu: Annotated[str | None, Form()] = None,
    mode: Annotated[str, Form()] = "leaderboard",
) -> JobStatus:
    """Without `problem` or `gpu`, the file's `#!POPCORN` lines decide, or the only choice."""
    return service.accept(user, file, problem, gpu, mode)


@router.get("/submissions/{submission_id}", response_model=Details)
def submission(submission_id: int, service: Service, viewer: Viewer) -> Response:
    """The results of each case. Others see only a ranked entry, without messages and logs."""
    return _details(service, submission_id, viewer)


@router.get("/submissions/{submission_id}/source", response_class=PlainTextResponse)
def source(submission_id: int, service: Service, viewer: Viewer) -> str:
    """For its owner, and for a ranked entry after the deadline for everyone."""
    return service.source(submission_id, viewer)


@router.get("/submissions/{submission_id}/log", response_class=PlainTextResponse)
def log(submission_id: int, service: Service, user: Member) -> bytes:
    """For its owner: what the newest run printed before its first secret case."""
    runs = service.own_details(submission_id, user).entry.runs
    return runs[-1].result.log.encode(errors="replace") if runs else b""


@router.get("/compare")
def compare(a: int, b: int, service: Service, viewer: Viewer) -> comparison.Comparison:
    return compared(service.details(a, viewer), service.details(b, viewer))


@router.get("/queue")
def queue(service: Service, limit: Limit = 100) -> list[QueueInfo]:
    present = [gpu.lower() for gpu in service.workers.present()]
    with service.store.database.read():
        return [
            QueueInfo(gpu, present.count(gpu.lower()), service.queue.length(gpu), jobs)
            for gpu in service.queue.known_gpus()
            if (jobs := list(service.queue.listing(gpu, limit))) or service.workers.can_run(gpu)
        ]


@router.put(
    "/admin/submissions/{submission_id}/disqualification",
    response_model=Details,
    dependencies=_admin_only,
)
def disqualify(
    submission_id: int,
    reason: Annotated[str, Body(embed=True, max_length=500)],
    service: Service,
    user: Member,
) -> Response:
    """Takes it off the board, with a reason that is public. An empty reason reinstates it."""
    service.store.disqualify(submission_id, reason)
    return _details(service, submission_id, user)


@router.post(
    "/admin/submissions/{submission_id}/rejudge",
    status_code=202,
    response_model=Details,
    dependencies=_admin_only,
)
def rejudge(submission_id: int, service: Service, user: Member) -> Response:
    if not service.queue.rejudge(submission_id):
        raise UsageError(f"submission {submission_id} is queued already, or is no stored entry")
    return _details(service, submission_id, user, status_code=202)


async def _standings(
    service: CompetitionService,
    problems: tuple[HostedProblem, ...],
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

    versions = tuple((hosted.problem.name, hosted.problem.version) for hosted in problems)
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
    return Response(json.dumps(document), status_code, media_type="application/json")

"""The routes that popcorn-cli calls, in the shapes that it reads."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, UploadFile
from fastapi.concurrency import run_in_threadpool

from kernelcup.board.model import Details, JobState
from kernelcup.board.names import one_line
from kernelcup.result import Result, Status
from kernelcup.server import profiles
from kernelcup.server.queue import PROFILE
from kernelcup.server.web import uploads
from kernelcup.server.web.access import Member, Service, Viewer
from kernelcup.server.web.service import CompetitionService
from kernelcup.spec import format_spec

router = APIRouter(tags=["popcorn-cli"])

_JOB_STATUSES = {
    Status.PASSED: "succeeded",
    Status.WRONG: "failed",
    Status.ERROR: "failed",
    Status.TIMEOUT: "timed_out",
    Status.REJECTED: "hacked",
}
_LOG_LINES = 20
_POLL_S = 0.5


@router.get("/leaderboards")
async def leaderboards(service: Service, viewer: Viewer) -> list[dict[str, Any]]:
    return [
        {"name": hosted.name, "description": hosted.problem.description, "task": {}}
        for hosted in service.problems(viewer)
    ]


@router.get("/gpus/{board}")
def gpus(board: str, service: Service, viewer: Viewer) -> list[str]:
    return service.gpus(service.problem(board, viewer))


@router.post("/submission/{board}/{gpu}/{mode}", status_code=202)
def enqueue(
    board: str, gpu: str, mode: str, file: UploadFile, user: Member, service: Service
) -> dict[str, Any]:
    job = uploads.accept(service, user, uploads.read(file), board, gpu, mode)
    return {"details": {"id": job.id}, "runner_queue": _runner_queue(job.gpu, job.ahead)}


@router.post("/{board}/{gpu}/profile")
async def profile(
    board: str, gpu: str, file: UploadFile, user: Member, service: Service, request: Request
) -> dict[str, Any]:
    """Answers when the run is over."""
    submission = await run_in_threadpool(uploads.read, file)
    job = await run_in_threadpool(uploads.accept, service, user, submission, board, gpu, PROFILE)
    while True:
        details = await run_in_threadpool(service.own_details, job.id, user)
        if _is_done(details) or await request.is_disconnected():
            break
        await asyncio.sleep(_POLL_S)
    if error := _job(details)["error"]:
        raise HTTPException(400, error)
    traces = await run_in_threadpool(profiles.load, service.store, job.id)
    return {"results": [_profiled(run.result, traces) for run in details.entry.runs]}


@router.get("/user/submissions")
def own_submissions(
    user: Member,
    service: Service,
    leaderboard: str | None = None,
    limit: Annotated[int, Query(ge=1)] = 50,
) -> list[dict[str, Any]]:
    """The newest first, and 1,000 at most."""
    return [
        _summary(details)
        | {"runs": [{"gpu_type": run["runner"], "score": run["score"]} for run in _runs(details)]}
        for details in service.submissions_of(user, leaderboard, min(limit, 1000))
    ]


@router.get("/user/submissions/{submission_id}")
def own_submission(submission_id: int, user: Member, service: Service) -> dict[str, Any]:
    details = service.own_details(submission_id, user)
    job = details.job
    return _summary(details) | {
        "leaderboard_id": _board_number(service, details.entry.problem),
        "user_id": details.entry.user,
        "code": service.store.source(details.entry),
        "runs": _runs(details),
        "job": _job(details),
        "runner_queue": _runner_queue(job.gpu, job.ahead) if job else None,
    }


@router.delete("/user/submissions/{submission_id}")
def delete_submission(submission_id: int, user: Member, service: Service) -> dict[str, Any]:
    service.delete(submission_id, user)
    return {"status": "deleted", "submission_id": submission_id}


def _runner_queue(gpu: str, ahead: int | None) -> dict[str, Any]:
    return {"runner": "kernelcup", "gpu": gpu, "queued_jobs": ahead or 0}


def _board_number(service: CompetitionService, problem: str) -> int:
    hosted = service.competition.find(problem)
    return service.competition.problems.index(hosted) + 1 if hosted else 0


def _is_done(details: Details) -> bool:
    return details.job is None or details.job.is_over


def _summary(details: Details) -> dict[str, Any]:
    entry = details.entry
    return {
        "id": entry.id,
        "leaderboard_name": entry.problem,
        "file_name": one_line(entry.file),
        "submission_time": entry.submitted,
        "done": _is_done(details),
    }


def _runs(details: Details) -> list[dict[str, Any]]:
    """Only the newest: the client would show the lowest score of several as the entry's."""
    job = details.job
    return [
        {
            "mode": job.mode if job else result.mode,
            "secret": False,
            "runner": job.gpu if job else result.device.name,
            "score": None if details.entry.disqualified else result.score_s,
            "passed": result.passed,
            "start_time": job.started if job else result.started,
            "end_time": job.finished if job else None,
        }
        for result in (run.result for run in details.entry.runs[-1:])
    ]


def _job(details: Details) -> dict[str, str | None]:
    """`error` is the one place where the client shows a diagnosis."""
    entry, job = details.entry, details.job
    if job and not job.is_over:
        return {"status": "pending" if job.state is JobState.QUEUED else "running", "error": None}
    if entry.disqualified:
        return {"status": "failed", "error": one_line(f"disqualified: {entry.disqualified}")}
    if (job and job.error) or not entry.runs:
        return {"status": "failed", "error": job.error if job else "it never ran"}
    result = entry.runs[-1].result
    error = None if result.passed else _diagnosis(result)
    return {"status": _JOB_STATUSES[result.status], "error": error}


def _diagnosis(result: Result) -> str:
    failed = next((case for case in result.cases if case.status is not Status.PASSED), None)
    where = (
        f" on the {failed.kind} case {format_spec(failed.spec)}" if failed and failed.spec else ""
    )
    lines = f"{result.status}{where}: {result.message}".splitlines()
    if log := result.log.splitlines()[-_LOG_LINES:]:
        lines += ["", "The end of its log:", *(line[:300] for line in log)]
    return "\n".join(map(one_line, lines))


def _profiled(result: Result, traces: list[dict[str, Any]]) -> dict[str, Any]:
    keys = ("spec", "time_s", "median_s", "std_s", "bytes_moved", "flops")
    cases = [{key: getattr(case, key) for key in keys} for case in result.timed_cases]
    for case, trace in zip(cases, traces, strict=False):
        case |= trace | case
    return {"device": result.device.name, "score_s": result.score_s, "cases": cases}

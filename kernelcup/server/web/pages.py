"""The competitors' pages. They run no script and load nothing from elsewhere."""

import io

from fastapi import APIRouter, HTTPException, UploadFile
from fastapi.responses import FileResponse, RedirectResponse, Response
from markupsafe import Markup

from kernelcup import handout
from kernelcup.board import ranking, sheets
from kernelcup.board.model import Entry, timestamp
from kernelcup.errors import UsageError
from kernelcup.result import Kind, Mode, Result
from kernelcup.server import listing
from kernelcup.server.web import api, chart, uploads
from kernelcup.server.web.page import ROWS, TEMPLATES, TOKEN_COOKIE, Field, Page, ThisPage, render
from kernelcup.server.web.service import can_cancel
from kernelcup.spec import without_seed

router = APIRouter(include_in_schema=False)

_SIGNED_IN_S = 30 * 24 * 3600
_CASE_COLUMNS = 8
_CHART_POINTS = 500


@router.get("/style.css")
async def style() -> Response:
    return FileResponse(TEMPLATES / "style.css")


@router.get("/")
def home(page: ThisPage) -> Response:
    service = page.service
    shown = service.problems(page.visitor)
    problems = [
        (
            service.problem_info(hosted, page.visitor),
            [ranking.standings(service.store, board, limit=1) for board in service.boards(hosted)],
        )
        for hosted in shown
    ]
    coming = [timestamp(each.opens) for each in service.competition.problems if each not in shown]
    return page.show("home.html", problems=problems, next_opening=min(coming, default=None))


@router.get("/problems/{name}")
def problem(name: str, page: ThisPage) -> Response:
    hosted = page.service.problem(name, page.visitor)
    info = page.service.problem_info(hosted, page.visitor)
    small = hosted.problem.cpu.benchmarks
    is_smaller = "CPU" in info.gpus and small != hosted.problem.gpu.benchmarks
    return page.show(
        "problem.html",
        problem=info,
        points=hosted.points,
        cpu_cases=[without_seed(spec) for spec in small] if is_smaller else [],
        starter=handout.starter_source(hosted.problem.for_uploads()),
    )


@router.get("/problems/{name}/submission.py")
def starter(name: str, page: ThisPage) -> Response:
    source = handout.starter_source(page.service.problem(name, page.visitor).problem.for_uploads())
    return api.attachment(source, "submission.py", "text/plain")


@router.get("/problems/{name}/download")
def download(name: str, page: ThisPage) -> Response:
    return api.download(name, page.service, page.visitor)


@router.get("/problems/{name}/board")
async def board(
    name: str, page: ThisPage, every: api.Every = False, offset: api.Offset = 0
) -> Response:
    service = page.service
    hosted = service.problem(name, page.visitor)

    def tables() -> str:
        shown = []
        for each in service.boards(hosted):
            found = ranking.standings(service.store, each, every=every, limit=ROWS, offset=offset)
            holders = ranking.record_holders(service.store, each)[-_CHART_POINTS:]
            columns = [row for row in found.rows if row.cases_s][:_CASE_COLUMNS]
            shown.append((found, columns, chart.record_chart(holders) if holders else None))
        return render("board_tables.html", boards=shown, every=every, offset=offset)

    cached = await service.cache.get((hosted.name, hosted.problem.version, every, offset), tables)
    info = service.problem_info(hosted, page.visitor)
    return page.show("board.html", problem=info, tables=Markup(cached.decode()))


@router.get("/standings")
def standings(page: ThisPage, offset: api.Offset = 0) -> Response:
    found, visitor = page.service.standings(page.visitor), page.visitor
    own = next((row for row in found.rows if visitor and row.name == visitor.name), None)
    problems = page.service.problems(visitor)
    return page.show("standings.html", standings=found, own=own, problems=problems, offset=offset)


@router.get("/standings.csv")
def standings_sheet(page: ThisPage) -> Response:
    sheets.write_delimited(*page.service.standings(page.visitor).sheet(), out := io.StringIO(), ",")
    # Without the byte-order mark, Excel takes the file for Latin-1.
    return api.attachment(out.getvalue().encode("utf-8-sig"), "standings.csv", "text/csv")


@router.get("/submissions/{submission_id}")
def submission(submission_id: int, page: ThisPage) -> Response:
    details = page.service.details(submission_id, page.visitor)
    result = details.entry.runs[-1].result if details.entry.runs else None
    return page.show(
        "submission.html",
        **vars(details),
        result=result,
        planned=_planned_cases(page, result) if result else {},
        can_cancel=can_cancel(details),
        source=_source(page, details.entry),
    )


@router.post("/submissions/{submission_id}/cancel")
def cancel(submission_id: int, page: ThisPage) -> Response:
    page.service.cancel(submission_id, page.visitor or page.service.user(None))
    return page.back(f"Cancelled submission {submission_id}.")


@router.get("/compare")
def compare(a: int, b: int, page: ThisPage) -> Response:
    """The sources stand side by side even if the times cannot be compared."""
    sides, comparison, status, fault = [], None, 200, ""
    try:
        pair = [page.service.details(each, page.visitor) for each in (a, b)]
        sides = [(each.entry, _source(page, each.entry)) for each in pair]
        comparison = api.compared(*pair)
    except HTTPException as error:
        status, fault = error.status_code, error.detail
    except UsageError as error:
        status, fault = 400, str(error)
    return page.show(
        "compare.html", status, a=a, b=b, sides=sides, comparison=comparison, fault=fault
    )


@router.get("/queue")
def queue(page: ThisPage) -> Response:
    return page.show("queue.html", queues=api.queue(page.service, page.visitor))


@router.get("/submissions/{submission_id}/files/{path:path}")
def further_file(page: ThisPage, submission_id: int, path: str) -> Response:
    return api.further_file(submission_id, path, page.service, page.visitor)


@router.get("/upload")
def upload_form(page: ThisPage, problem: str = "", gpu: str = "", mode: str = "") -> Response:
    service, visitor = page.service, page.visitor
    problems = service.problems(visitor)
    chosen = service.problem(problem, visitor) if problem else None
    chosen = problems[0] if len(problems) == 1 else chosen
    info = service.problem_info(chosen, visitor) if chosen else None
    return page.show("upload.html", problems=problems, problem=info, gpu=gpu, mode=mode)


@router.post("/upload")
def upload(
    page: ThisPage,
    file: UploadFile,
    files: list[UploadFile] | None = None,
    token: Field = "",
    problem: Field = "",
    gpu: Field = "",
    mode: Field = Mode.LEADERBOARD,
) -> Response:
    service = page.service
    page.on_error(problem=problem, gpu=gpu, mode=mode)
    user = page.visitor if page.visitor and not token else service.user(token)
    sent = uploads.read(file, files)
    named = service.find(sent.directive("leaderboard") or "", user)
    if problem and named and named is not service.find(problem, user):
        raise UsageError(
            f"this form is for {problem}, but the file's #!POPCORN line names {named.name}"
        )
    if named:  # Only a problem's own form offers its GPUs.
        page.on_error(problem=named.name, gpu=gpu, mode=mode)
    job = uploads.accept(service, user, sent, problem, gpu, mode, deduplicate=True)
    return _signed_in(page, f"/submissions/{job.id}", token)


@router.get("/account")
def account(page: ThisPage, offset: api.Offset = 0) -> Response:
    service, visitor = page.service, page.visitor
    if not visitor:
        return page.show("sign_in.html")
    rows, total = listing.newest_first(service.store.database, ROWS, offset, user=visitor.entrant)
    problems = [service.problem_info(hosted, visitor) for hosted in service.problems(visitor)]
    return page.show(
        "account.html",
        members=service.accounts.members(visitor.team),
        extended=[each for each in problems if each.is_extended and not each.is_over],
        rows=rows,
        total=total,
        offset=offset,
    )


@router.post("/account")
def sign_in(page: ThisPage, token: Field = "") -> Response:
    page.service.user(token)
    return _signed_in(page, "/account", token)


@router.post("/account/sign-out")
async def sign_out(page: ThisPage) -> Response:
    response = page.back("Signed out.", "/account")
    response.delete_cookie(TOKEN_COOKIE)
    return response


def _planned_cases(page: Page, result: Result) -> dict[Kind, int]:
    """How many public cases the run had before it, unless the problem has changed since."""
    hosted = page.service.competition.find(result.problem)
    if not hosted or hosted.problem.version != result.problem_version:
        return {}
    cases = hosted.problem.cases(result.device.type)
    return {Kind.TEST: len(cases.tests), Kind.BENCHMARK: len(cases.benchmarks)}


def _source(page: Page, entry: Entry) -> tuple[str | None, str]:
    """The text, or None and the reason."""
    if reason := page.service.why_source_is_private(entry, page.visitor):
        return None, reason
    content = page.service.store.blob(entry.source_sha256)
    return None if content is None else content.decode(), "it was imported without its source"


def _signed_in(page: Page, path: str, token: str) -> Response:
    response = RedirectResponse(path, 303)
    if token:
        secure = page.request.url.scheme == "https"
        response.set_cookie(
            TOKEN_COOKIE, token.strip(), _SIGNED_IN_S, httponly=True, samesite="lax", secure=secure
        )
    return response

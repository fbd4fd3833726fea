"""The pages. They run no script and load nothing from elsewhere."""

from pathlib import Path
from typing import Annotated, Any

import jinja2
from fastapi import APIRouter, Cookie, Depends, Form, HTTPException, Request, UploadFile
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response

from kernelcup import units
from kernelcup.board import names, ranking
from kernelcup.board.model import Entry
from kernelcup.server.accounts import User
from kernelcup.server.web import api, chart
from kernelcup.server.web.access import Service
from kernelcup.server.web.service import MODES, CompetitionService, may_see_private
from kernelcup.spec import format_spec, without_seed

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

_TEMPLATES = Path(__file__).parent / "templates"
_COOKIE = "kernelcup_token"
_COOKIE_S = 30 * 24 * 3600
_ROWS = 100
_CASE_COLUMNS = 8
_CHART_POINTS = 500

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "time": units.format_time,
    "ratio": units.format_ratio,
    "margin": units.format_margin,
    "line": names.one_line,
    "plain": names.plain,
    "labels": names.case_labels,
    "spec": format_spec,
    "when": units.format_moment,
}
_environment.globals |= {"zip": zip, "frame": chart}


def render(service: CompetitionService, template: str, **values: Any) -> str:
    page = _environment.get_template(template).render(competition=service.competition, **values)
    return names.storable(page)


def _visitor(service: Service, token: Annotated[str, Cookie(alias=_COOKIE)] = "") -> User | None:
    return service.accounts.authenticate(token) if token else None


async def _from_our_own_page(request: Request) -> None:
    """The cookie is SameSite, but another port or subdomain counts as the same site."""
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise HTTPException(403, "this form was sent from another site")


Visitor = Annotated[User | None, Depends(_visitor)]
Field = Annotated[str, Form()]
_own_forms = [Depends(_from_our_own_page)]


@router.get("/style.css")
async def style() -> Response:
    return FileResponse(_TEMPLATES / "style.css", headers={"Cache-Control": "max-age=3600"})


@router.get("/")
def home(service: Service) -> str:
    problems = [
        (
            api.problem_info(service, hosted),
            [ranking.standings(service.store, board, limit=1) for board in service.boards(hosted)],
        )
        for hosted in service.competition.problems
    ]
    return render(service, "home.html", problems=problems)


@router.get("/problems/{name}")
def problem(name: str, service: Service, request: Request) -> str:
    hosted = service.hosted(name)
    path, info = hosted.problem.starter, api.problem_info(service, hosted)
    small = hosted.problem.cpu.benchmarks
    is_smaller = "CPU" in info.gpus and small != hosted.problem.gpu.benchmarks
    return render(
        service,
        "problem.html",
        problem=info,
        cpu_cases=[without_seed(spec) for spec in small] if is_smaller else [],
        starter=path.read_text(encoding="utf-8-sig", errors="replace") if path else None,
        address=str(request.base_url).rstrip("/"),
    )


@router.get("/problems/{name}/submission.py")
async def starter(name: str, service: Service) -> Response:
    if not (path := service.hosted(name).problem.starter):
        raise HTTPException(404, "this problem has no starter")
    return FileResponse(path, filename="submission.py", media_type="text/plain")


@router.get("/problems/{name}/board")
async def board(
    name: str, service: Service, every: api.Every = False, offset: api.Offset = 0
) -> Response:
    hosted = service.hosted(name)

    def page() -> str:
        shown = []
        for each in service.boards(hosted):
            standings = ranking.standings(
                service.store, each, every=every, limit=_ROWS, offset=offset
            )
            holders = ranking.record_holders(service.store, each)[-_CHART_POINTS:]
            columns = [row for row in standings.rows if row.cases_s][:_CASE_COLUMNS]
            shown.append((standings, columns, chart.record_chart(holders) if holders else None))
        paging = {"every": every, "offset": offset, "step": _ROWS}
        return render(service, "board.html", problem=hosted.problem, boards=shown, **paging)

    return HTMLResponse(await service.cache.get((hosted.problem.name, every, offset), page))


@router.get("/submissions/{submission_id}")
def submission(submission_id: int, service: Service, visitor: Visitor) -> str:
    details = service.details(submission_id, visitor)
    return render(
        service,
        "submission.html",
        **vars(details),
        privy=may_see_private(visitor, details.entry),
        source=_source(service, details.entry, visitor),
    )


@router.get("/compare")
def compare(a: int, b: int, service: Service, visitor: Visitor) -> str:
    first, second = service.details(a, visitor), service.details(b, visitor)
    sides = [(each.entry, _source(service, each.entry, visitor)) for each in (first, second)]
    return render(service, "compare.html", comparison=api.compared(first, second), sides=sides)


@router.get("/queue")
def queue(service: Service) -> str:
    return render(service, "queue.html", queues=api.queue(service))


@router.get("/upload")
def upload_form(service: Service, visitor: Visitor, problem: str = "") -> str:
    problems = [api.problem_info(service, c) for c in service.competition.problems if not c.is_over]
    gpus = list(dict.fromkeys(gpu for each in problems for gpu in each.gpus))
    choices = {"problems": problems, "chosen": problem, "gpus": gpus, "modes": MODES[:3]}
    return render(service, "upload.html", visitor=visitor, **choices)


@router.post("/upload", dependencies=_own_forms)
def upload(
    request: Request,
    service: Service,
    visitor: Visitor,
    file: UploadFile,
    token: Field = "",
    problem: Field = "",
    gpu: Field = "",
    mode: Field = MODES[0],
) -> Response:
    user = visitor if visitor and not token else service.user(token)
    job = service.accept(user, file, problem, gpu, mode)
    return _signed_in(request, f"/submissions/{job.id}", token)


@router.get("/account")
def account(service: Service, visitor: Visitor) -> str:
    own = service.submissions_of(visitor, None, _ROWS) if visitor else []
    return render(service, "account.html", visitor=visitor, own=own)


@router.post("/account", dependencies=_own_forms)
def sign_in(request: Request, service: Service, token: Field = "") -> Response:
    service.user(token)
    return _signed_in(request, "/account", token)


@router.post("/account/sign-out", dependencies=_own_forms)
async def sign_out() -> Response:
    response = RedirectResponse("/account", 303)
    response.delete_cookie(_COOKIE)
    return response


def _source(service: CompetitionService, entry: Entry, visitor: User | None) -> str | None:
    content = (
        service.store.blob(entry.source_sha256) if service.may_read_source(entry, visitor) else None
    )
    return None if content is None else content.decode()


def _signed_in(request: Request, path: str, token: str) -> Response:
    response = RedirectResponse(path, 303)
    if token:
        secure = request.url.scheme == "https"
        response.set_cookie(
            _COOKIE, token.strip(), _COOKIE_S, httponly=True, samesite="lax", secure=secure
        )
    return response

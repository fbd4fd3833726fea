"""What every page shares: its templates, who is signed in, and how a form answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode

import jinja2
from fastapi import Depends, Form, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from markdown_it import MarkdownIt
from markupsafe import Markup

from kernelcup import units
from kernelcup.board import names
from kernelcup.server.accounts import User
from kernelcup.server.standings import format_points
from kernelcup.server.web import chart
from kernelcup.server.web.access import Service
from kernelcup.server.web.service import CompetitionService
from kernelcup.spec import format_spec

TEMPLATES = Path(__file__).parent / "templates"
TOKEN_COOKIE = "kernelcup_token"
ROWS = 100
"""In one page of a table."""

_FLASH_COOKIE = "kernelcup_flash"
"""Carries a form's outcome to the next page, which shows it once."""

# HTML stays text, and links to scripts are refused. An image would be fetched from elsewhere.
_markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")


def _opening(text: str) -> str:
    """The first paragraph of some Markdown, as plain text."""
    paragraph = _markdown.render(text).partition("<p>")[2].partition("</p>")[0]
    return Markup(paragraph).striptags()


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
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
    "markdown": lambda text: Markup(_markdown.render(names.plain(text))),
    "opening": _opening,
    "sentence": lambda text: names.one_line(f"{text[:1].upper()}{text[1:].removesuffix('.')}."),
    "points": format_points,
}
_environment.globals |= {"zip": zip, "frame": chart, "ROWS": ROWS}


def render(template: str, **values: Any) -> str:
    return names.storable(_environment.get_template(template).render(**values))


@dataclass(frozen=True)
class Page:
    request: Request
    service: CompetitionService
    visitor: User | None
    """Who is signed in."""

    @property
    def address(self) -> str:
        return str(self.request.base_url).rstrip("/")

    def link(self, **changes: object) -> str:
        """To this page, with these changes to its query."""
        return f"?{urlencode({**self.request.query_params, **changes})}"

    def show(self, template: str, status: int = 200, **values: Any) -> Response:
        tone, _, text = unquote(self.request.cookies.get(_FLASH_COOKIE, "")).partition(":")
        values |= {"page": self, "competition": self.service.competition, "flash": (tone, text)}
        response = HTMLResponse(render(template, visitor=self.visitor, **values), status)
        if text:
            response.delete_cookie(_FLASH_COOKIE)
        return response

    def on_error(self, **fields: str) -> None:
        """If this form is refused, it is shown again with these fields filled in."""
        self.request.state.filled_form = f"{self.request.url.path}?{urlencode(fields)}"

    def back(self, done: str, path: str | None = None) -> Response:
        """Answers a form: returns to its page, or goes to `path`, and says there what was done."""
        return _with_flash(path or _form_address(self.request) or "/", "good", done)


async def _page(request: Request, service: Service) -> Page:
    if request.method == "POST" and _is_from_elsewhere(request):
        raise HTTPException(HTTPStatus.FORBIDDEN, "this form was sent from another site")
    return Page(request, service, _visitor(request, service))


def _visitor(request: Request, service: CompetitionService) -> User | None:
    token = request.cookies.get(TOKEN_COOKIE)
    return service.accounts.authenticate(token) if token else None


ThisPage = Annotated[Page, Depends(_page)]
Field = Annotated[str, Form()]


def error_page(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None
) -> Response:
    """A form's error is shown on the form."""
    if request.method == "POST" and (address := _form_address(request)):
        return _with_flash(getattr(request.state, "filled_form", address), "bad", detail)
    service = request.app.state.service
    is_store_down = status == HTTPStatus.SERVICE_UNAVAILABLE
    page = Page(request, service, None if is_store_down else _visitor(request, service))
    response = page.show("error.html", status, title=HTTPStatus(status).phrase, detail=detail)
    response.headers.update(headers or {})
    return response


def _is_from_elsewhere(request: Request) -> bool:
    """The cookie is SameSite, but another port or subdomain counts as the same site.

    Over plain HTTP, browsers send no Sec-Fetch-Site but to localhost. Programs send neither header.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _form_address(request: Request) -> str | None:
    """The page of ours that sent this request."""
    host, _, rest = request.headers.get("referer", "").partition("://")[2].partition("/")
    is_ours = host == request.headers.get("host") and not rest.startswith(("/", "\\"))
    return f"/{rest}" if is_ours else None


def _with_flash(path: str, tone: str, text: str) -> Response:
    response = RedirectResponse(path, HTTPStatus.SEE_OTHER)
    value = quote(f"{tone}:{names.storable(text)}".encode()[:1200])  # A cookie holds 4 KB.
    response.set_cookie(_FLASH_COOKIE, value, max_age=60, httponly=True, samesite="strict")
    return response

"""Puts the routes together, with what applies to all: the size limit, headers and errors."""

import contextlib
import logging
from collections.abc import AsyncIterator, Mapping

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import kernelcup
from kernelcup.board import names
from kernelcup.board.database import StoreError
from kernelcup.board.store import UnknownEntryError
from kernelcup.errors import UsageError
from kernelcup.server.web import admin_pages, api, pages, popcorn
from kernelcup.server.web.page import error_page
from kernelcup.server.web.service import CompetitionService
from kernelcup.server.web.uploads import TOO_LARGE
from kernelcup.submission import MAX_FILES, MAX_SOURCE_BYTES

_MAX_BODY_BYTES = MAX_SOURCE_BYTES + 1000 * MAX_FILES  # The rest is for the form around the files.
_POLICY = (
    "default-src 'none'; style-src 'self'; img-src data:; form-action 'self';"
    " frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
]
_KEEP_ALIVE_S = 65
"""popcorn-cli polls every 5 s and never retries, and 5 s is when uvicorn would hang up."""

_log = logging.getLogger(__name__)


class _Guard:
    """Stops reading a body at the limit, and adds headers that keep replies inert and private."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # popcorn-cli appends its routes to POPCORN_API_URL, also when that ends in a slash.
        scope["path"] = "/" + scope["path"].lstrip("/")
        declared, seen = int(Headers(scope=scope).get("content-length", 0)), 0

        async def counted() -> Message:
            nonlocal seen
            if declared <= _MAX_BODY_BYTES:
                message = await receive()
                if (seen := seen + len(message.get("body", b""))) <= _MAX_BODY_BYTES:
                    return message
            raise HTTPException(413, TOO_LARGE)

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                MutableHeaders(scope=message).setdefault("cache-control", "no-store")
            await send(message)

        await self._app(scope, counted, marked)


def _create_app(service: CompetitionService) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service.workers.start()
        yield
        service.workers.stop()

    # FastAPI's own documentation pages load their scripts from a CDN, so they are off.
    app = FastAPI(
        title="kernelcup",
        version=kernelcup.__version__,
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.service = service
    for module in (api, pages, admin_pages, popcorn):
        app.include_router(module.router)
    for kind in (HTTPException, RequestValidationError, UsageError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(_Guard)
    return app


def create_server(service: CompetitionService) -> uvicorn.Server:
    config = uvicorn.Config(
        _create_app(service),
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


async def _explain(request: Request, error: Exception) -> Response:
    """`detail` is always one string, which is what popcorn-cli shows."""
    headers: Mapping[str, str] | None = None
    match error:
        case HTTPException():
            status, detail, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            faults = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
            status, detail = 422, "; ".join(faults)
        case StoreError():
            _log.error("%s", error)
            status, detail = 503, "the server cannot use its store; the server's log says why"
        case _:
            status, detail = 404 if isinstance(error, UnknownEntryError) else 400, str(error)
    detail = names.storable(detail)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, headers)
    return error_page(request, status, detail, headers)

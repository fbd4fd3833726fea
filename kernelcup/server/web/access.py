"""How a route of the API gets the service, and finds out from the token who is asking."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from kernelcup.server.accounts import User
from kernelcup.server.organiser import Organiser
from kernelcup.server.web.service import CompetitionService

_bearer = HTTPBearer(auto_error=False, scheme_name="token")
_popcorn = APIKeyHeader(name="X-Popcorn-Cli-Id", auto_error=False, scheme_name="popcorn")


async def _service(request: Request) -> CompetitionService:
    return request.app.state.service


async def _token(
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
    popcorn: Annotated[str | None, Depends(_popcorn)],
) -> str | None:
    return bearer.credentials if bearer else popcorn


Service = Annotated[CompetitionService, Depends(_service)]
_Token = Annotated[str | None, Depends(_token)]


def _member(service: Service, token: _Token) -> User:
    return service.user(token)


async def _viewer(service: Service, token: _Token) -> User | None:
    """On the event loop: one read by key costs less than a thread, and never waits."""
    return service.user(token) if token else None


Member = Annotated[User, Depends(_member)]
Viewer = Annotated[User | None, Depends(_viewer)]


def _organiser(service: Service, user: Member) -> Organiser:
    return service.organiser(user)


Admin = Annotated[Organiser, Depends(_organiser)]

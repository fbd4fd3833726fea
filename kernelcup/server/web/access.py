"""How a route gets the host, and finds out who is asking."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from kernelcup.server.accounts import User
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


def _viewer(service: Service, token: _Token) -> User | None:
    return service.user(token) if token else None


Member = Annotated[User, Depends(_member)]
Viewer = Annotated[User | None, Depends(_viewer)]


async def require_admin(user: Member) -> None:
    if not user.is_admin:
        raise HTTPException(403, "only an admin may do this")

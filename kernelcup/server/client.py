"""The client of a kernelcup server's own API."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import yaml

from kernelcup import records
from kernelcup.board.model import Details, Entry, JobStatus, Standings
from kernelcup.errors import UsageError
from kernelcup.server.info import CompetitionInfo, ProblemInfo
from kernelcup.server.standings import OverallStandings
from kernelcup.submission import Submission

PAGE = 1000
"""The most rows of a board that a server sends at once."""


class ServerUnreachableError(UsageError):
    """It may answer again soon: it is restarting, or the network is down."""


class RemoteReader:
    def __init__(self, url: str, token: str | None = None) -> None:
        self._url = url.rstrip("/")
        if not self._url.startswith(("http://", "https://")):
            raise UsageError(f"the server's address must start with http:// or https://: {url}")
        token = (token or _popcorn_token(self._url) or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise UsageError("the token holds characters that no token has")
        self._http = httpx.Client(timeout=60)
        if token:
            self._http.headers["Authorization"] = f"Bearer {token}"

    def standings(self, problem: str | None, *, every: bool, limit: int | None) -> list[Standings]:
        path = f"boards/{quote(_board_name(problem), safe='')}" if problem else "boards"
        found: dict[int, Standings] = {}
        offset = 0
        while offset == 0 or offset < min(limit or 2**63, max(s.total for s in found.values())):
            size = min(PAGE, limit - offset) if limit else PAGE
            reply = self._json("GET", path, params={"all": every, "limit": size, "offset": offset})
            for page in records.from_json(tuple[Standings, ...], reply, "boards"):
                earlier = found[page.board.id].rows if page.board.id in found else ()
                found[page.board.id] = Standings(page.board, earlier + page.rows, page.total)
            if not found:
                break
            offset += size
        return list(found.values())

    def details(self, entry_id: int) -> Details:
        return records.from_json(Details, self._json("GET", f"submissions/{entry_id}"))

    def source(self, entry: Entry) -> str:
        return self._request("GET", f"submissions/{entry.id}/source").text

    def file(self, entry: Entry, path: str) -> bytes:
        return self._request("GET", f"submissions/{entry.id}/files/{quote(path, safe='')}").content

    def history(self, problem: str | None, user: str | None, limit: int) -> list[Standings]:
        query = {"problem": _board_name(problem) if problem else "", "user": user or ""}
        reply = self._json("GET", "history", params=query | {"limit": limit})
        return list(records.from_json(tuple[Standings, ...], reply, "history"))

    def competition(self) -> CompetitionInfo:
        return records.from_json(CompetitionInfo, self._json("GET", "competition"))

    def problem(self, name: str) -> ProblemInfo:
        return records.from_json(ProblemInfo, self._json("GET", f"problems/{quote(name, safe='')}"))

    def overall_standings(self) -> OverallStandings:
        return records.from_json(OverallStandings, self._json("GET", "standings"))

    def download(self, problem: str) -> bytes:
        return self._request("GET", f"problems/{quote(problem, safe='')}/download").content

    def upload(
        self, submission: Submission, problem: str | None, gpu: str | None, mode: str
    ) -> JobStatus:
        """Without `problem` or `gpu`, the file's `#!POPCORN` lines decide."""
        given = {"problem": problem and _board_name(problem), "gpu": gpu, "mode": mode}
        fields = {key: value for key, value in given.items() if value}
        files = [("file", (submission.name, submission.source.encode()))]
        files += [("files", further) for further in submission.files.items()]
        reply = self._json("POST", "submissions", data=fields, files=files)
        return records.from_json(JobStatus, reply)

    def _json(self, method: str, path: str, **arguments: Any) -> Any:
        try:
            return self._request(method, path, **arguments).json()
        except ValueError:
            raise UsageError(f"{self._url} does not answer as a kernelcup server") from None

    def _request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, f"{self._url}/api/v1/{path}", **arguments)
        except httpx.InvalidURL as error:
            raise UsageError(f"{self._url} is not a valid address: {error}") from None
        except httpx.HTTPError as error:
            raise ServerUnreachableError(f"cannot reach {self._url}: {error}") from None
        if reply.is_success:
            return reply
        try:
            detail = reply.json()["detail"]
        except (ValueError, LookupError, TypeError):
            detail = reply.reason_phrase
        from_proxy = reply.status_code in (502, 504)
        kind = ServerUnreachableError if from_proxy else UsageError
        raise kind(f"the server answered {reply.status_code}: {detail}")


def _board_name(problem: str) -> str:
    """A server knows a problem's folder by its name."""
    return Path(problem).resolve().name if Path(problem).is_dir() else problem


def _popcorn_token(url: str) -> str | None:
    """popcorn-cli's token, but only for the server that popcorn-cli would send it to."""
    if os.environ.get("POPCORN_API_URL", "").rstrip("/") != url:
        return None
    try:
        return str(yaml.safe_load((Path.home() / ".popcorn.yaml").read_bytes())["cli_id"])
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return None

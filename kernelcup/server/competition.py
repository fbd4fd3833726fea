"""A competition file, in GPU MODE's format with two more keys."""

import dataclasses
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from kernelcup import shipped
from kernelcup.errors import UsageError
from kernelcup.problem import Problem, load_problem
from kernelcup.yaml_file import read_yaml

DEFAULT_FILE = shipped.LEADERBOARD / "competition.yml"
NAME_PATTERN = r"[A-Za-z0-9][\w.-]{0,63}"
"""Of a board or a GPU. popcorn-cli puts both into URLs as they are."""

_HOURLY_LIMIT = 30


@dataclass(frozen=True)
class HostedProblem:
    """One problem of a competition."""

    problem: Problem
    """Under the name that the competition gives it."""
    deadline: datetime | None
    gpus: tuple[str, ...]
    """Empty for whichever the server has."""

    @property
    def is_over(self) -> bool:
        return self.deadline is not None and datetime.now(UTC) >= self.deadline


@dataclass(frozen=True)
class Competition:
    name: str
    description: str
    problems: tuple[HostedProblem, ...]
    hourly_limit: int
    """Uploads for each user in any hour; 0 for no limit."""
    allow_kernels: bool
    """Whether uploads may import kernelcup.kernels."""

    def find(self, name: str) -> HostedProblem | None:
        return next((c for c in self.problems if c.problem.name.lower() == name.lower()), None)


def load_competition(path: Path) -> Competition:
    try:
        return _build(read_yaml(path), path.resolve().parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _build(document: Any, folder: Path) -> Competition:
    config = _mapping(
        document, "the file", "name description deadline problems hourly_limit allow_kernels"
    )
    listed = config.get("problems")
    if not (isinstance(listed, list) and listed):
        raise UsageError("problems must be a list of at least one problem")
    deadline = _deadline(config.get("deadline"), "deadline")
    problems = [_hosted(item, f"problems[{i}]", folder, deadline) for i, item in enumerate(listed)]
    taken = [hosted.problem.name.lower() for hosted in problems]
    if repeated := [name for name in taken if taken.count(name) > 1]:
        raise UsageError(f"two problems are named {repeated[0]}")
    limit, allowed = config.get("hourly_limit", _HOURLY_LIMIT), config.get("allow_kernels", False)
    if type(limit) is not int or not 0 <= limit <= 10**9:
        raise UsageError(f"hourly_limit must be a whole number, or 0 for no limit, not {limit!r}")
    if type(allowed) is not bool:
        raise UsageError("allow_kernels must be true or false")
    name, description = (_text(config, key) for key in ("name", "description"))
    return Competition(name or "kernelcup", description, tuple(problems), limit, allowed)


def _mapping(value: Any, where: str, keys: str) -> dict[str, Any]:
    """A misspelt key is refused: a deadline that is silently ignored would spoil a competition."""
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a mapping with keys among: {keys}")
    config = {str(key).lower(): item for key, item in value.items()}
    if unknown := sorted(set(config) - set(keys.split())):
        raise UsageError(f"{where} has the unknown key {unknown[0]!r}; known are: {keys}")
    return {key: item for key, item in config.items() if item not in (None, "")}


def _text(config: dict[str, Any], key: str) -> str:
    if isinstance(value := config.get(key, ""), list | dict):
        raise UsageError(f"{key} must be text")
    return str(value).strip()


def _hosted(item: Any, where: str, folder: Path, deadline: datetime | None) -> HostedProblem:
    config = _mapping(item, where, "directory name deadline gpus")
    if not (directory := _text(config, "directory").replace("\\", "/")) or "\0" in directory:
        raise UsageError(f"{where} needs a directory: a problem folder or a built-in name")
    problem = load_problem(
        folder / directory if (folder / directory).is_dir() or "/" in directory else directory
    )
    if not problem.gpu.benchmarks:
        raise UsageError(f"{where} has no benchmarks, so nothing can be ranked")
    gpus = config.get("gpus", [])
    gpus = gpus if isinstance(gpus, list) else [gpus]
    name = _text(config, "name") or problem.name
    for each in (name, *gpus):
        if isinstance(each, list | dict) or not re.fullmatch(NAME_PATTERN, str(each), re.ASCII):
            raise UsageError(f"{where}: the name and each GPU take only letters, digits and . _ -")
    return HostedProblem(
        dataclasses.replace(problem, name=name),
        _deadline(config.get("deadline"), f"{where}.deadline") or deadline,
        tuple(map(str, gpus)),
    )


def _deadline(value: Any, where: str) -> datetime | None:
    if value is None:
        return None
    try:
        text = str(value) if isinstance(value, str | date) else ""
        moment = datetime.fromisoformat(re.sub(r" +(\d):", r" 0\1:", text.strip()))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(f"{where} must be YYYY-MM-DD or YYYY-MM-DD H:MM, in UTC") from None

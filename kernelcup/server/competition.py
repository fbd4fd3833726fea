"""A competition file: GPU MODE's format, with more keys. docs/hosting.md describes them."""

import dataclasses
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from kernelcup import shipped
from kernelcup.board import names
from kernelcup.errors import UsageError
from kernelcup.problem import Problem, load_problem
from kernelcup.server.dates import has_passed, parse_moment
from kernelcup.yaml_file import known_keys, read_yaml

DEFAULT_FILE = shipped.LEADERBOARD / "competition.yml"
NAME_PATTERN = r"[A-Za-z0-9][\w.-]{0,63}"
"""Of a board or a GPU. popcorn-cli puts both into URLs as they are."""

_HOURLY_LIMIT = 30
_INHERITED_KEYS = "opens deadline points"
_FILE_KEYS = (
    f"name description contact {_INHERITED_KEYS} problems hourly_limit allow_kernels"
    " publish_sources"
)
_PROBLEM_KEYS = f"directory name gpus baseline {_INHERITED_KEYS}"


@dataclass(frozen=True)
class Points:
    """What a ranked entry earns in the standings."""

    by_rank: tuple[float, ...] = ()
    by_speedup: tuple[tuple[float, float], ...] = ()
    """Each threshold with its points, ascending."""
    passing: float = 0
    """The least that it earns."""

    def earned(self, rank: int, speedup: float | None) -> float:
        reached = [points for least, points in self.by_speedup if speedup and speedup >= least]
        return max([self.passing, *self.by_rank[rank - 1 : rank], *reached])


_DEFAULT_POINTS = Points(by_rank=tuple(range(10, 0, -1)))


@dataclass(frozen=True)
class HostedProblem:
    """A problem, with what the competition says of it."""

    problem: Problem
    """Under the name, and with the baseline, that the competition gives it."""
    opens: datetime | None
    deadline: datetime | None
    gpus: tuple[str, ...]
    """Empty for whichever the server has."""
    points: Points
    baseline_file: Path | None

    @property
    def name(self) -> str:
        return self.problem.name

    @property
    def baseline_user(self) -> str:
        """Not a board's `baseline`, which follows its newest run, even one made off the server."""
        return names.shipped_user(self.problem.baseline) if self.problem.baseline else ""

    @property
    def has_opened(self) -> bool:
        return self.opens is None or has_passed(self.opens)


@dataclass(frozen=True)
class Competition:
    path: Path
    name: str
    description: str
    contact: str
    problems: tuple[HostedProblem, ...]
    hourly_limit: int
    """Uploads for each user or team in any hour; 0 for no limit."""
    allow_kernels: bool
    """Whether uploads may import kernelcup.kernels."""
    publish_sources: bool
    """Whether ranked sources become public once nobody can enter their problem any more."""

    def find(self, name: str) -> HostedProblem | None:
        return next((each for each in self.problems if each.name.lower() == name.lower()), None)

    def named(self, name: str) -> HostedProblem:
        """For organisers only: the error lists the unopened problems too."""
        if not (hosted := self.find(name)):
            known = ", ".join(each.name for each in self.problems)
            raise UsageError(f"{self.name} has no problem {name!r}; there are: {known}")
        return hosted


def load_competition(path: Path) -> Competition:
    try:
        return _build(read_yaml(path), path.resolve())
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _build(document: Any, path: Path) -> Competition:
    config = _mapping(document, "the file", _FILE_KEYS)
    listed = config.get("problems")
    if not (isinstance(listed, list) and listed):
        raise UsageError("problems must be a list of at least one problem")
    defaults = {"opens": None, "deadline": None, "points": _DEFAULT_POINTS} | _inherited(config, "")
    problems = [
        _hosted(item, f"problems[{index}]", path.parent, defaults)
        for index, item in enumerate(listed)
    ]
    taken = [hosted.name.lower() for hosted in problems]
    if repeated := [name for name in taken if taken.count(name) > 1]:
        raise UsageError(f"two problems are named {repeated[0]}")
    limit = config.get("hourly_limit", _HOURLY_LIMIT)
    if type(limit) is not int or not 0 <= limit <= 10**9:
        raise UsageError(f"hourly_limit must be a whole number, or 0 for no limit, not {limit!r}")
    return Competition(
        path=path,
        name=_text(config, "name") or "kernelcup",
        description=_text(config, "description"),
        contact=_text(config, "contact"),
        problems=tuple(problems),
        hourly_limit=limit,
        allow_kernels=_flag(config, "allow_kernels"),
        publish_sources=_flag(config, "publish_sources"),
    )


def _hosted(item: Any, where: str, folder: Path, defaults: dict[str, Any]) -> HostedProblem:
    config = _mapping(item, where, _PROBLEM_KEYS)
    if not (directory := _path(config, "directory")):
        raise UsageError(f"{where} needs a directory: a problem folder or a built-in name")
    is_built_in = directory.lower() in shipped.problem_names() and not (folder / directory).is_dir()
    problem = load_problem(directory if is_built_in else folder / directory)
    if not problem.gpu.benchmarks:
        raise UsageError(f"{where} has no benchmarks, so nothing can be ranked")
    gpus = config.get("gpus", [])
    gpus = gpus if isinstance(gpus, list) else [gpus]
    name = _text(config, "name") or problem.name
    for each in (name, *gpus):
        if isinstance(each, list | dict) or not re.fullmatch(NAME_PATTERN, str(each), re.ASCII):
            raise UsageError(f"{where}: the name and each GPU take only letters, digits and . _ -")
    baseline = folder / file if (file := _path(config, "baseline")) else problem.baseline_entry
    if baseline and not baseline.is_file():
        raise UsageError(f"{where}.baseline: there is no file {baseline}")
    hosted = HostedProblem(
        problem=dataclasses.replace(
            problem, name=name, baseline=baseline.stem if baseline else problem.baseline
        ),
        gpus=tuple(map(str, gpus)),
        baseline_file=baseline,
        **defaults | _inherited(config, f"{where}."),
    )
    if hosted.points.by_speedup and not baseline:
        raise UsageError(f"{where} gives points by speed-up, so it needs `baseline: FILE`")
    if hosted.opens and hosted.deadline and hosted.opens >= hosted.deadline:
        raise UsageError(f"{where} must open before its deadline")
    return hosted


def _inherited(config: dict[str, Any], prefix: str) -> dict[str, Any]:
    """The settings that the file gives for all problems, and a problem for itself."""
    readers = {"opens": parse_moment, "deadline": parse_moment, "points": _points}
    return {key: read(config[key], prefix + key) for key, read in readers.items() if key in config}


def _points(value: Any, where: str) -> Points:
    config = _mapping(value, where, "by_rank by_speedup passing")
    by_rank, by_speedup = config.get("by_rank", []), config.get("by_speedup", {})
    passing = config.get("passing", 0)
    if not (isinstance(by_rank, list) and isinstance(by_speedup, dict)) or (by_rank and by_speedup):
        raise UsageError(
            f"{where} takes either a list, as in `by_rank: [10, 6, 3]`, or thresholds with their"
            " points, as in `by_speedup: {1: 60, 1.5: 100}`"
        )
    for number in (passing, *by_rank, *by_speedup, *by_speedup.values()):
        if type(number) not in (int, float) or not 0 <= number <= 10**9:
            raise UsageError(f"{where} takes numbers from 0 up, such as 1.5, not {number!r:.40}")
    thresholds = sorted(by_speedup.items())
    for ascending in (by_rank[::-1], [points for _, points in thresholds]):
        if ascending != sorted(ascending):
            raise UsageError(f"{where} gives a slower entry more points than a faster one")
    return Points(tuple(by_rank), tuple(thresholds), passing)


def _mapping(value: Any, where: str, keys: str) -> dict[str, Any]:
    """GPU MODE's files write an absent value as an empty string."""
    return {k: item for k, item in known_keys(value, where, keys.split()).items() if item != ""}


def _text(config: dict[str, Any], key: str) -> str:
    if isinstance(value := config.get(key, ""), list | dict):
        raise UsageError(f"{key} must be text")
    return str(value).strip()


def _path(config: dict[str, Any], key: str) -> str:
    if "\0" in (path := _text(config, key)):
        raise UsageError(f"{key} is not a path")
    return path.replace("\\", "/")


def _flag(config: dict[str, Any], key: str) -> bool:
    if type(value := config.get(key, False)) is not bool:
        raise UsageError(f"{key} must be true or false")
    return value

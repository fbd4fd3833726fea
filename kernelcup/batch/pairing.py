"""Finds the problems in one folder and the entries in another, and says which is for which."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kernelcup.errors import UsageError
from kernelcup.submission import MAX_SOURCE_BYTES, Submission

_PROBLEM_FOLDER_MARKS = ("task.yml", "definition.json")
_PROBLEM_CODE = ("reference.py", "task.py", "utils.py", "eval.py")
_KERNELBENCH_ENTRY = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel")


class Pair(NamedTuple):
    entry: str
    """Its path in the folder of entries."""
    problem: Path | None
    why_unpaired: str = ""


def pair_up(problems: Path, entries: Path) -> list[Pair]:
    """In the order of the problems, so that a judge seldom has to change."""
    for folder in (problems, entries):
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder")
    index = _ProblemIndex(problems.resolve())
    pairs = [index.pair(path.relative_to(entries), path) for path in _entry_files(entries)]
    if not pairs:
        raise UsageError(f"{entries} holds no entry: no .py or .cu file, and no solution's .json")
    return sorted(pairs, key=lambda pair: (str(pair.problem), pair.entry))


class _ProblemIndex:
    def __init__(self, root: Path) -> None:
        self._by_place: dict[Path, Path] = {}
        self._by_name: dict[str, set[Path]] = defaultdict(set)
        for path in _problem_paths(root):
            place = path if path.is_dir() else path.with_suffix("")
            self._by_place[place.relative_to(root)] = path
            names = [place.name, _json_object(path / "definition.json").get("name", "")]
            names.append(f"{path.parent.name}/{place.name.partition('_')[0]}")  # As level1/19.
            for name in names:
                self._by_name[str(name).lower()].add(path)
        if not self._by_place:
            raise UsageError(f"{root} holds no problem")

    def pair(self, relative: Path, path: Path) -> Pair:
        stem = relative.with_suffix("")
        for place in (stem, *relative.parents):
            if place in self._by_place:
                return Pair(str(relative), self._by_place[place])
        for name in filter(None, (_named_problem(path), *reversed(stem.parts))):
            if len(found := self._by_name.get(name.lower(), ())) > 1:
                return Pair(str(relative), None, f"{len(found)} problems are called {name}")
            if found:
                return Pair(str(relative), min(found))
        return Pair(str(relative), None, "its name, its folder and its text name no problem")


def _problem_paths(folder: Path) -> Iterator[Path]:
    if any((folder / mark).is_file() for mark in _PROBLEM_FOLDER_MARKS):
        yield folder
        return
    for path in _listed(folder):
        if path.is_dir():
            yield from _problem_paths(path)
        elif {"axes", "reference"} <= _json_object(path).keys() or _is_kernelbench(path):
            yield path


def _is_kernelbench(path: Path) -> bool:
    return path.suffix.lower() == ".py" and b"def get_init_inputs" in _content(path)


def _entry_files(folder: Path) -> Iterator[Path]:
    """The code beside a solution's .json is its source, and no entry."""
    listed = _listed(folder)
    solutions = [path for path in listed if _is_solution(path)]
    yield from solutions
    is_problem = any((folder / mark).is_file() for mark in _PROBLEM_FOLDER_MARKS)
    for path in listed:
        if path.is_dir():
            yield from _entry_files(path)
        elif path.suffix.lower() in (".py", ".cu") and not solutions:
            yield from () if is_problem and path.name in _PROBLEM_CODE else (path,)


def _is_solution(path: Path) -> bool:
    """By its name too, so that a broken one counts as a failure."""
    is_named_so = path.suffix.lower() == ".json" and path.name.lower().startswith("solution")
    return is_named_so or "sources" in _json_object(path)


def _named_problem(entry: Path) -> str | None:
    if numbered := _KERNELBENCH_ENTRY.fullmatch(entry.stem):
        return f"level{numbered[1]}/{numbered[2]}"
    with contextlib.suppress(UsageError):
        named = Submission.read(entry).directive("leaderboard")
        return named or str(_json_object(entry).get("definition", ""))
    return None


def _listed(folder: Path) -> list[Path]:
    """A link to a folder is not followed, since it may lead in a circle."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.name[0] not in "._")
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    return [path for path in paths if path.is_file() or (path.is_dir() and not path.is_symlink())]


def _content(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(MAX_SOURCE_BYTES + 1)
    return b""


def _json_object(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if path.suffix.lower() == ".json" and isinstance(found := json.loads(_content(path)), dict):
            return found
    return {}

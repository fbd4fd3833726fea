"""What a competitor gets of a problem: its starter, and its public part."""

import contextlib
import dataclasses
import re
from typing import Any

from kernelcup.errors import UsageError
from kernelcup.problem import Problem
from kernelcup.submission import Submission
from kernelcup.yaml_file import read_yaml

_REFERENCE_STARTER = '''\
"""A starter: the problem's own reference. Replace it with something faster."""

from reference import ref_kernel


def custom_kernel(data):
    return ref_kernel(data)
'''
_EMPTY_STARTER = '''\
"""A starter. `data` is what generate_input in reference.py returns."""


def custom_kernel(data):
    raise NotImplementedError
'''
_BOARD_LINE = re.compile(r"(?im)^[ \t]*#[ \t]*!POPCORN[ \t]+leaderboards?[ \t].*\n?")
_FOLDER_LINE = re.compile(r"(?im)^(?:#|//)[ \t]*!KERNELCUP[ \t]+problem[ \t]+(.+)\n?")


def starter_source(problem: Problem, folder: str = "") -> str:
    """It names its board, and `folder` if given: the problem's, from where the file will lie."""
    if problem.starter:
        source = Submission.read(problem.starter).source
    else:
        source = _EMPTY_STARTER if problem.allow_reference is False else _REFERENCE_STARTER
    return directives(problem, folder) + _FOLDER_LINE.sub("", _BOARD_LINE.sub("", source))


def directives(problem: Problem, folder: str, comment: str = "#") -> str:
    board = f"{comment}!POPCORN leaderboard {problem.name}\n"
    place = f"{comment}!KERNELCUP problem {folder}\n"
    return ("" if re.search(r"\s", problem.name) else board) + (place if folder else "")


def named_problem(submission: Submission) -> str | None:
    """The folder that a starter names, if it is still there, or else its board."""
    if submission.folder and (line := _FOLDER_LINE.search(submission.source)):
        with contextlib.suppress(OSError, ValueError):
            return str((submission.folder / line[1].strip()).resolve(strict=True))
    return submission.directive("leaderboard")


def board_name(problem: Problem) -> str:
    """What a competition file in a folder above calls the problem, as GPU MODE's boards do."""
    for parent in problem.folder.parents[:2]:
        for path in sorted(parent.glob("*.y*ml")):
            with contextlib.suppress(UsageError, LookupError, TypeError, ValueError):
                for listed in read_yaml(path)["problems"]:
                    if (parent / listed["directory"]).resolve() == problem.folder:
                        return str(listed["name"])
    return problem.name


def public_files(problem: Problem) -> dict[str, bytes]:
    """A folder that `eval` takes, with the starter as submission.py, and a server's rules.

    It has reference.py, which checks the outputs, and no hidden case and no other entry.
    """

    def shown(config: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in config.items() if key != "hidden_tests"}

    config = shown(problem.config) | {"cpu": shown(problem.config["cpu"])}
    public = dataclasses.replace(problem.for_uploads(), config=config)
    return public.portable_files() | {"submission.py": starter_source(public, ".").encode()}

"""Writes a starter for a problem, or a new problem. Neither overwrites anything."""

import dataclasses
import os
import re
from pathlib import Path

from kernelcup import handout, shipped
from kernelcup.errors import UsageError
from kernelcup.problem import Problem

_TEMPLATES = Path(__file__).with_name("templates")


def write_starter(problem: Problem, path: Path) -> None:
    named = dataclasses.replace(problem, name=handout.board_name(problem))
    folder = os.path.relpath(problem.folder, path.resolve().parent)
    found_by_name = problem.folder == shipped.PROBLEMS / named.name or folder == named.name
    folder = "" if found_by_name else folder
    if path.suffix.lower() == ".cu":
        from kernelcup.tools.cuda_starter import skeleton  # It imports torch.

        source = handout.directives(named, folder, "//") + skeleton(problem)
    else:
        source = handout.starter_source(named, folder)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except FileExistsError:
        raise UsageError(f"{path} already exists; name another file with --output") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write_problem(folder: Path) -> None:
    if not re.fullmatch(r"\w[\w.-]*", folder.name, re.ASCII):
        raise UsageError("a problem's name takes only letters, digits and . _ -")
    if folder.name.lower() in shipped.problem_names():
        raise UsageError(f"{folder.name} is a built-in problem; choose another name")
    try:
        folder.mkdir(parents=True)
        for template in (_TEMPLATES / "problem").glob("*.txt"):
            (folder / template.stem).write_bytes(template.read_bytes())
    except FileExistsError:
        raise UsageError(f"{folder} already exists") from None
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {error.strerror}") from None

"""Snapshots of kernelcup.kernels, so that a stored entry outlives changes to the library."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path

from kernelcup.submission import Submission


def read(folder: Path) -> dict[str, bytes]:
    """Read before a run, because the files may be edited while it lasts."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def used(ran: Submission, library: Mapping[str, bytes], names: Collection[str]) -> dict[str, bytes]:
    """What to store with `ran`. `names` is its result's `library_files`, and only ever selects.

    A first snapshot holds whole packages: on another device or case, they import other modules.
    """
    if ran.library is not None:
        return {name: ran.library[name] for name in names if name in ran.library}
    packages = set(map(_package, names))
    return {name: content for name, content in library.items() if _package(name) in packages}


def completed(submission: Submission, library: Mapping[str, bytes]) -> Submission:
    """Lays its snapshot over the library: a changed problem may reach files it never used."""
    if submission.library is None:
        return submission
    # Where a module has since become a package, Python would take the package.
    modules = tuple(f"{name[:-3]}/" for name in submission.library if name.endswith(".py"))
    below = {name: library[name] for name in library if not name.startswith(modules)}
    return dataclasses.replace(submission, library={**below, **submission.library})


def _package(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""

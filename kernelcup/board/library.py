"""Snapshots of kernelcup.kernels, so that a stored entry outlives changes to the library."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from kernelcup import shipped
from kernelcup.submission import Submission


def installed() -> dict[str, bytes]:
    """Read before a run, because the files may be edited while it lasts."""
    return {
        path.relative_to(shipped.LIBRARY).as_posix(): path.read_bytes()
        for path in sorted(shipped.LIBRARY.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def used(library: Mapping[str, bytes], imported: Iterable[str]) -> dict[str, bytes]:
    """The imported modules, with the CUDA sources, headers and tables that belong to them.

    Such a file belongs to the nearest package above it. `imported` comes from the runner, so it
    only ever selects among `library`.
    """
    modules = set(imported) & set(library)
    packages = {PurePosixPath(name).parent for name in library if name.endswith(".py")}
    in_use = {PurePosixPath(name).parent for name in modules}

    def belongs(name: str) -> bool:
        owner = next((up for up in PurePosixPath(name).parents if up in packages), None)
        return name in modules or (not name.endswith(".py") and owner in in_use)

    return {name: content for name, content in library.items() if belongs(name)}


def completed(submission: Submission, library: Mapping[str, bytes]) -> Submission:
    """Lays its snapshot over the library: a changed problem may reach files it never used."""
    if submission.library is None:
        return submission
    return dataclasses.replace(submission, library={**library, **submission.library})

"""Snapshots of kernelcup.kernels, so that a stored entry outlives changes to the library."""

import dataclasses
from collections.abc import Iterable, Mapping

from kernelcup import shipped
from kernelcup.submission import Submission


def installed() -> dict[str, bytes]:
    """Read before a run, because the files may be edited while it lasts."""
    return {
        path.relative_to(shipped.LIBRARY).as_posix(): path.read_bytes()
        for path in sorted(shipped.LIBRARY.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def used(library: Mapping[str, bytes], names: Iterable[str]) -> dict[str, bytes]:
    """`names` is a result's `library_files`, and only ever selects among `library`."""
    return {name: library[name] for name in names if name in library}


def completed(submission: Submission, library: Mapping[str, bytes]) -> Submission:
    """Lays its snapshot over the library: a changed problem may reach files it never used."""
    if submission.library is None:
        return submission
    return dataclasses.replace(submission, library={**library, **submission.library})

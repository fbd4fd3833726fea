"""Gives an entry the files beside it that it uses, for a run that cannot see its folder."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kernelcup import shipped
from kernelcup.entries import library
from kernelcup.entries.sources import NATIVE, PACKAGE, Sources, find_sources
from kernelcup.errors import UsageError
from kernelcup.submission import MAX_SOURCE_BYTES, Submission

_MAX_CHECKOUT_BYTES = 500_000_000


def with_neighbours(
    submission: Submission, provided: Collection[str], named: Sequence[Path] = ()
) -> tuple[Submission, list[str]]:
    """Adds the code that it uses, and the `named` files. Also returns the data that it leaves out.

    A string in a stranger's file must not be enough to carry a private file into the sandbox.
    """
    used = _found(submission, provided).neighbours
    chosen = {name: path for name, path in used.items() if _is_code(path)}
    chosen |= _named(submission, named)
    files = {name: _read(path, MAX_SOURCE_BYTES) for name, path in chosen.items()}
    return submission.with_files(files), sorted(used.keys() - chosen.keys())


def in_checkout(
    submission: Submission, root: Path, provided: Collection[str], named: Sequence[Path] = ()
) -> Submission:
    """Adds the packages under `root` that it imports, whole, in place of any that are installed."""
    chosen: dict[str, Path] = {}
    source = submission.source
    for home in dict.fromkeys([submission.folder, root, root / "src"]):
        if home and home.is_dir():
            found = _found(dataclasses.replace(submission, source=source, folder=home), provided)
            # What a neighbour imports may be in the next folder.
            source += "".join(f"\nimport {package}" for package in found.packages)
            used = found.neighbours
            chosen |= {name: path for name, path in used.items() if _is_code(path)}
            for package in {name.partition("/")[0] for name in used if name.endswith(".py")}:
                chosen |= _package_files(home, package)
    chosen |= _named(submission, named)
    if sum(path.stat().st_size for path in chosen.values()) > _MAX_CHECKOUT_BYTES:
        raise UsageError(f"what {submission.name} imports from {root} is over the limit of 500 MB")
    files = {name: _read(path, _MAX_CHECKOUT_BYTES) for name, path in chosen.items()}
    kernels = root / PACKAGE / shipped.LIBRARY.name  # A checkout of kernelcup itself.
    snapshot = library.read(kernels) if kernels.is_dir() else None
    return dataclasses.replace(submission, files=files, library=snapshot)


def _found(submission: Submission, provided: Collection[str]) -> Sources:
    return find_sources(submission, {*provided, PACKAGE, "submission"}, strict=False)


def _is_code(path: Path) -> bool:
    return path.resolve().suffix in (".py", *NATIVE)


def _package_files(home: Path, package: str) -> Iterator[tuple[str, Path]]:
    for path in (home / package).rglob("*"):
        name = path.relative_to(home)
        is_hidden = any(part.startswith(".") or part == "__pycache__" for part in name.parts)
        if path.is_file() and not is_hidden and path.resolve().is_relative_to(home):
            yield name.as_posix(), path


def _named(submission: Submission, named: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    for name in named:
        if not (submission.folder and (path := submission.folder / name).is_file()):
            raise UsageError(f"there is no file {name} in the folder of {submission.name}")
        if ".." in name.parts or not path.is_relative_to(submission.folder):
            raise UsageError(f"{name} lies outside the folder of {submission.name}")
        yield path.relative_to(submission.folder).as_posix(), path


def _read(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise UsageError(f"{path} is over the limit of {limit // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None

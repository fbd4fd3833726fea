"""A problem's files, and which of them its modules import, found without running any."""

import ast
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from kernelcup.errors import ProblemError

_MAX_FILE_BYTES = 256_000_000


def read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES or not path.is_file():
            raise ProblemError(f"{path} must be a file of up to {_MAX_FILE_BYTES // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise ProblemError(f"cannot read {path}: {error.strerror}") from None


def parse(source: bytes) -> ast.Module:
    """Empty if it is not Python. Importing it will say where."""
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def imported_files(roots: Iterable[str], read: Callable[[str], bytes | None]) -> dict[str, bytes]:
    """`roots` and what they import, at any depth. `read` gives None for a path that is no file."""
    found: dict[str, bytes] = {}
    waiting = list(roots)
    while waiting:
        name = waiting.pop()
        if name not in found and (content := read(name)) is not None:
            found[name] = content
            waiting += _candidates(name, content)
    return dict(sorted(found.items()))


def _candidates(name: str, content: bytes) -> Iterator[str]:
    for node in ast.walk(parse(content)):
        if isinstance(node, ast.Import):
            modules = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = PurePosixPath(name).parts[: -node.level] if node.level else ()
            parent = [*package, *(node.module.split(".") if node.module else ())]
            modules = [[*parent, alias.name] for alias in node.names]
        else:
            continue
        for parts in modules:
            for stem in ("/".join(parts[:count]) for count in range(1, len(parts) + 1)):
                yield from (f"{stem}.py", f"{stem}/__init__.py")

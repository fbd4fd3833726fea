"""Writes the commands' outputs without losing what is there."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from kernelcup.errors import UsageError


def check_writable(path: Path) -> None:
    """For before long work, whose result would otherwise have nowhere to go."""
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"cannot write {path}: it is a folder, or not in one that is writable")


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[TextIO]:
    """All or nothing. A link is followed, and a file keeps its permissions.

    A new file that is `private` can be read by its owner alone.
    """
    target = path.resolve()
    is_stream = path.exists() and not path.is_file()
    draft = path if is_stream else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        if not is_stream:
            draft.touch(0o600 if private or target.exists() else 0o666)
        with draft.open("w", encoding="utf-8", newline="") as out:
            if not is_stream and target.exists():
                shutil.copymode(target, draft)
            yield out
        if not is_stream:
            draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_stream:
            with contextlib.suppress(OSError):
                draft.unlink()


def replace_file(path: Path, text: str) -> None:
    with replacing(path) as out:
        out.write(text)

"""Writes the tools' outputs without losing what is there."""

import os
import shutil
from pathlib import Path

from kernelcup.errors import UsageError


def check_writable(path: Path) -> None:
    """For before long work, whose result would otherwise have nowhere to go."""
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"cannot write {path}: it is a folder, or not in one that is writable")


def replace_file(path: Path, text: str) -> None:
    """All or nothing. A link is followed, and a file keeps its permissions."""
    target = path.resolve()
    is_stream = path.exists() and not path.is_file()
    draft = path if is_stream else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_bytes(text.encode())
        if not is_stream:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if not is_stream and draft.exists():
            draft.unlink()
        raise UsageError(f"cannot write {path}: {error.strerror}") from None

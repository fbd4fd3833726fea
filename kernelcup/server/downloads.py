"""A problem's public part as a zip file, which holds one folder with the problem's name."""

import io
import zipfile
from pathlib import Path

from kernelcup import handout
from kernelcup.errors import UsageError
from kernelcup.judge.staging import write_files
from kernelcup.problem import Problem, is_safe_name

_MAX_UNPACKED_BYTES = 10**9


def pack(problem: Problem) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in handout.public_files(problem).items():
            archive.writestr(f"{problem.name}/{name}", data)
    return content.getvalue()


def unpack(content: bytes, folder: Path) -> None:
    """Into a new or empty folder, so that nobody's work is overwritten."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(each.file_size for each in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise UsageError("the problem is over the limit of 1 GB")
            files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        if not all(map(is_safe_name, files)):
            raise UsageError(f"the server sent a file that would land outside {folder}")
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty; name another folder with -o")
        write_files(folder, files)
    except zipfile.BadZipFile:
        raise UsageError("what the server sent is not a problem") from None
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None

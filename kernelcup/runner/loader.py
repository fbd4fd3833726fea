"""Imports the submission, and words what goes wrong inside it."""

import errno
import importlib.util
import os
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kernelcup
from kernelcup import tuning
from kernelcup.runner import cuda_entry

_LIBRARY = "kernelcup.kernels"
_ADAPTER = "kernelcup_adapter"
"""A module that a problem may stage, if its entries are not files with a `custom_kernel`."""
_MAX_FRAMES = 8


class NoKernel(Exception):
    pass


class _HideLibrary:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == _LIBRARY:
            raise ModuleNotFoundError(f"{_LIBRARY} is not allowed in this run", name=name)


def load_kernel(path: Path, hide_library: bool, snapshot: Path | None) -> Callable[[Any], Any]:
    """`snapshot` is a folder whose kernels/ stands in for the installed library."""
    # pip puts ninja, which `load_inline` runs, beside a Python that may not be on the PATH.
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{Path(sys.executable).parent}"
    if path.suffix.lower() == ".cu":
        return cuda_entry.load(path)
    if hide_library:
        sys.meta_path.insert(0, _HideLibrary)
    if snapshot:
        kernelcup.__path__.insert(0, str(snapshot))
    adapter = importlib.util.find_spec(_ADAPTER)
    # The problem's modules, in the working folder, always win. Neighbours that were staged with the
    # file win over installed packages; a whole folder's may be called anything, so they come last.
    is_staged = path.is_relative_to(Path.cwd())
    sys.path.insert(1 if is_staged else len(sys.path), str(path.parent))
    if adapter:
        return importlib.import_module(_ADAPTER).load_entry(path, lambda: _run_file(path))
    kernel = getattr(_run_file(path), "custom_kernel", None)
    if not callable(kernel):
        raise NoKernel("the file defines no function custom_kernel(data)")
    return kernel


def _run_file(path: Path) -> types.ModuleType:
    module = sys.modules["submission"] = types.ModuleType("submission")
    module.__file__ = str(path)
    source = path.read_text(encoding="utf-8-sig")
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module


def library_modules() -> list[str]:
    """The library's files that have been imported, relative to its folder."""
    if _LIBRARY not in sys.modules:
        return []
    root = Path(sys.modules[_LIBRARY].__path__[0])
    files = [
        Path(module.__file__)
        for name, module in list(sys.modules.items())
        if name.startswith(_LIBRARY) and module.__file__
    ]
    return [str(file.relative_to(root)) for file in files if file.is_relative_to(root)]


def describe_error(error: BaseException) -> dict[str, Any]:
    """The reply for an exception: its cause on one line, then the submission's own frames."""
    if isinstance(error, NoKernel):
        return {"error": str(error)}
    own_folder = str(Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((own_folder, tuning.__file__, "<frozen"))
    ]
    if len(frames) > _MAX_FRAMES:
        frames = frames[: _MAX_FRAMES // 2] + frames[-_MAX_FRAMES // 2 :]
    where = "".join(traceback.format_list(frames))
    if isinstance(error, SystemExit):
        cause = f"the submission called exit({'' if error.code is None else repr(error.code)})"
    elif isinstance(error, SyntaxError):
        *place, cause = traceback.format_exception_only(error)
        where += "".join(place)
    elif isinstance(error, MemoryError):
        cause = "out of memory (MemoryError)"
    else:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    if len(cause) > 3000:  # A compiler's output: the command comes first, the errors last.
        cause = f"{cause[:500]}\n…\n{cause[-2500:]}"
    return {"error": f"{cause.strip()}\n{where}".strip(), "limit": _limit_met(error)}


def _limit_met(error: BaseException) -> str | None:
    """Which of the sandbox's limits raises this exception, if any."""
    if isinstance(error, OSError) and error.errno in (errno.EFBIG, errno.ENOSPC):
        return "file"
    if isinstance(error, BlockingIOError) or "can't start new thread" in str(error):
        return "processes"
    return None

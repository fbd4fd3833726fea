"""Which build of torch suits this machine. `make` asks before anything is installed, so this uses
the standard library alone."""

import ctypes
import importlib.util
import runpy
from pathlib import Path
from typing import NamedTuple

Version = tuple[int, int]

_TURING, _BLACKWELL = (7, 5), (10, 0)


class Build(NamedTuple):
    version: str
    cuda: Version | None

    def runs_on(self, driver: Version) -> bool:
        """A driver runs every CUDA of its own major version, and the older ones."""
        return self.cuda is not None and self.cuda[0] <= driver[0]


def installed() -> Build | None:
    """Read without importing torch, which takes seconds."""
    found = importlib.util.find_spec("torch")
    if not (found and found.origin):
        return None
    facts = runpy.run_path(str(Path(found.origin).with_name("version.py")))
    cuda = parse(facts["cuda"]) if facts["cuda"] else None
    return Build(facts["__version__"], cuda)


def parse(version: str) -> Version:
    major, minor = version.split(".")[:2]
    return int(major), int(minor)


def driver_cuda() -> Version | None:
    """The newest CUDA that NVIDIA's driver supports, or None without one."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed or not version.value else divmod(version.value // 10, 100)


def for_nvidia(driver: Version, capability: Version) -> str | None:
    """The name of the wheel index to use, or None if the driver is too old for any."""
    if driver >= (13, 0) and capability >= _TURING:  # CUDA 13 has dropped the older cards.
        return "cu130"
    if capability >= _BLACKWELL:
        return "cu128"
    return "cu126" if driver >= (12, 0) else None


def pip_arguments(index: str) -> list[str]:
    """pip takes one build of a version for any other, so an installed torch must go first."""
    return ["torch", "--index-url", f"https://download.pytorch.org/whl/{index}"]

"""A memory cgroup for one sandbox. Linux then counts every page that it holds, and each once."""

import contextlib
import os
import re
import secrets
import time
from pathlib import Path
from typing import Self

import psutil

_MOUNT = Path("/sys/fs/cgroup")
_HOST_LEAF = "kernelcup-host"
_EMPTYING_S = 10


class Cgroup:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._is_v2 = (folder / "memory.max").exists()
        self._met_limit = False

    @classmethod
    def create(cls, memory_bytes: int) -> Self | None:
        """Below this process's own cgroup. None unless that is ours to divide."""
        try:
            parent = _parent()
            _remove_abandoned(parent)
            (folder := parent / f"kernelcup-{os.getpid()}-{secrets.token_hex(4)}").mkdir()
        except OSError:
            return None
        made = cls(folder)
        try:
            made._limit(memory_bytes)
        except OSError:
            made.remove()
            return None
        return made

    @property
    def met_limit(self) -> bool:
        """Whether Linux has killed a process to keep to the limit."""
        with contextlib.suppress(FileNotFoundError):  # Once removed, it keeps its last answer.
            events = self.folder / ("memory.events" if self._is_v2 else "memory.oom_control")
            self._met_limit = bool(re.search(r"^oom_kill [1-9]", events.read_text(), re.M))
        return self._met_limit

    def remove(self) -> None:
        """Waits for its processes, which take a moment to go after they are killed."""
        self._met_limit = self.met_limit
        deadline = time.monotonic() + _EMPTYING_S
        while self.folder.exists() and time.monotonic() < deadline:
            try:
                self.folder.rmdir()
            except OSError:
                time.sleep(0.005)

    def _limit(self, memory_bytes: int) -> None:
        if self._is_v2:
            memory, swap, swap_bytes = "memory.max", "memory.swap.max", 0
        else:  # Version 1 limits the sum of memory and swap.
            memory, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
            swap_bytes = memory_bytes
        (self.folder / memory).write_text(str(memory_bytes))
        if psutil.swap_memory().total:
            (self.folder / swap).write_text(str(swap_bytes))


def _parent() -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {controllers: path[1:] for _, controllers, path in (s.split(":", 2) for s in lines)}
    if "memory" in own:
        return _MOUNT / "memory" / own["memory"]
    folder = _MOUNT / own.get("", "")
    if folder.name == _HOST_LEAF:
        folder = folder.parent
    if "memory" not in (folder / "cgroup.subtree_control").read_text().split():
        os.getxattr(folder, "user.delegate")  # systemd's mark of Delegate=yes; raises without it.
        # In version 2 a cgroup can limit its children only if it holds no process itself.
        (folder / _HOST_LEAF).mkdir(exist_ok=True)
        for pid in (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (folder / _HOST_LEAF / "cgroup.procs").write_text(pid)
        (folder / "cgroup.subtree_control").write_text("+memory")
    return folder


def _remove_abandoned(parent: Path) -> None:
    """Those of judges that were killed. Linux removes none that still holds a process."""
    for folder in parent.glob("kernelcup-*-*"):
        owner = folder.name.split("-")[1]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            with contextlib.suppress(OSError):
                folder.rmdir()

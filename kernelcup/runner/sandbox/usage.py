"""Adds up a sandbox's memory from /proc, for machines that give it no cgroup.

RLIMIT_AS cannot serve, since CUDA reserves far more address space than it uses.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from kernelcup.runner import linux

_GONE = (FileNotFoundError, ProcessLookupError)


class MemoryMeter:
    def __init__(self, scratch: str | None, has_own_ipc: bool, exemptions: int) -> None:
        """`scratch` is a folder on the sandbox's own tmpfs, if it has one. On the descriptor
        `exemptions` the judge names the inodes of its own buffers, before it shares them."""
        self._scratch, self._has_own_ipc, self._exemptions = scratch, has_own_ipc, exemptions
        self._exempt: set[int] = set()
        # Memfds, shared anonymous mappings and System V segments all lie on this one device.
        sample = linux.call("memfd_create", "sample", 0)
        self._shmem_device = os.fstat(sample).st_dev
        os.close(sample)

    def exceeds(self, limit_bytes: int, tasks: Sequence[Path]) -> bool:
        """`tasks` has one thread's folder in /proc for each process."""
        self._read_exemptions()
        if self._upper_bound(tasks) <= limit_bytes:
            return False
        try:
            shared = self._shared_files(tasks)
        except PermissionError:
            return True
        self._read_exemptions()  # A buffer may have come during the look.
        held = sum(size for inode, size in shared.items() if inode not in self._exempt)
        return held + self._detached_bytes() + sum(map(_private_bytes, tasks)) > limit_bytes

    def _read_exemptions(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while message := os.read(self._exemptions, 64):
                self._exempt.add(int(message))

    def _upper_bound(self, tasks: Sequence[Path]) -> int:
        """Cheap, and so harmless to a timed call: all of the machine's shared memory counts."""
        machine = Path("/proc/meminfo")
        shared = _bytes(machine, "Shmem", "SwapTotal") - _bytes(machine, "SwapFree")
        return shared + sum(_bytes(task / "status", "RssAnon", "VmPTE") for task in tasks)

    def _shared_files(self, tasks: Sequence[Path]) -> dict[int, int]:
        """Bytes by inode. Raises PermissionError if a process has made itself unreadable."""
        mapped: dict[int, int] = {}
        opened: dict[int, int] = {}
        for task in tasks:
            try:
                for inode, end in self._mappings(task):
                    mapped[inode] = max(end, mapped.get(inode, 0))
                for descriptor in (task / "fd").iterdir():
                    with contextlib.suppress(*_GONE):
                        if (file := descriptor.stat()).st_dev == self._shmem_device:
                            opened[file.st_ino] = 512 * file.st_blocks
            except _GONE:
                continue
            except PermissionError:
                if _bytes(task / "status", "VmPTE"):  # One that has exited is unreadable too.
                    raise
        return mapped | opened

    def _detached_bytes(self) -> int:
        """What outlives every process: files in the tmpfs, and System V segments."""
        total = 0
        if self._scratch:
            tmpfs = os.statvfs(self._scratch)
            total += (tmpfs.f_blocks - tmpfs.f_bfree) * tmpfs.f_frsize
        if self._has_own_ipc:
            with contextlib.suppress(FileNotFoundError):
                rows = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
                total += sum(int(size) for row in rows for size in row.split()[-2:])  # rss, swap
        return total

    def _mappings(self, task: Path) -> list[tuple[int, int]]:
        """Each one's inode, and how far into it it reaches: its pages stay though not resident."""
        device = b"%02x:%02x" % (os.major(self._shmem_device), os.minor(self._shmem_device))
        not_counted_yet = rb"(?! +/SYSV)" if self._has_own_ipc else b""
        pattern = rb"^(\w+)-(\w+) \S+ (\w+) %b (\d+)\b%b" % (device, not_counted_yet)
        return [
            (int(inode), int(offset, 16) + int(end, 16) - int(start, 16))
            for start, end, offset, inode in re.findall(pattern, (task / "maps").read_bytes(), re.M)
        ]


def threads_of(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/task").iterdir())
    except _GONE:
        return []


def _private_bytes(task: Path) -> int:
    """A page that forked processes share is divided among them."""
    with contextlib.suppress(PermissionError):
        if shares := _bytes(task / "smaps_rollup", "Pss_Anon", "SwapPss"):
            return shares + _bytes(task / "status", "VmPTE")
    return _bytes(task / "status", "RssAnon", "VmSwap", "VmPTE")


def _bytes(file: Path, *keys: str) -> int:
    """The sum of these lines of a file in /proc, which gives KiB."""
    try:
        text = file.read_text(errors="replace")
    except _GONE:
        return 0
    return sum(int(n) << 10 for n in re.findall(rf"^(?:{'|'.join(keys)}):\s+(\d+)", text, re.M))

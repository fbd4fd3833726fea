"""The judge's side of the sandbox: what a runner may see, and what its supervisor reports."""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelcup import records, shipped
from kernelcup.judge import host
from kernelcup.judge.cgroup import Cgroup
from kernelcup.judge.interpreter import python_command
from kernelcup.judge.options import Limits, Options
from kernelcup.runner.sandbox import compile_cache
from kernelcup.runner.sandbox.policy import FEATURES, Policy

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d"),
    *("/etc/localtime", "/etc/os-release"),
)
_DEVICES = ("null", "zero", "full", "random", "urandom")
_NEEDED_PACKAGES = ("torch", "triton", "numpy", "psutil")


class Isolation:
    """One sandbox. Start it with `their_descriptor` passed along, and then call `started`."""

    def __init__(self, folder: Path, options: Options, cache: Path | None = None) -> None:
        kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
        self._status, theirs = socket.socketpair(type=kind)
        self.their_descriptor = theirs.detach()
        self._cgroup = Cgroup.create(options.limits.memory_mb * 10**6)
        self._facts: dict[str, Any] = {}
        self._cache, self._cache_folders = cache, list[int]()
        mount_point = folder.with_suffix(".root")
        mount_point.mkdir()
        self.policy = Policy(
            folder=str(folder),
            mount_point=str(mount_point),
            shown=_existing(_shown()),
            hidden=_existing(_hidden(options)),
            devices=_existing(_devices()),
            memory_bytes=options.limits.memory_mb * 10**6,
            cgroup=str(self._cgroup.folder) if self._cgroup else None,
            processes=options.limits.processes,
            file_bytes=options.limits.file_mb * 10**6,
            cache=str(cache) if cache else None,
            status_descriptor=self.their_descriptor,
        )
        self.home = {"HOME": str(folder), "TMPDIR": str(folder)}

    def run(self, command: Sequence[str], prefix: Sequence[str] = ()) -> bytes:
        """Runs a command to its end, with the sandbox under `prefix`. Returns what it printed."""
        supervisor = python_command("kernelcup.runner.sandbox.supervisor")
        try:
            return subprocess.run(
                [*prefix, *supervisor, json.dumps(records.to_json(self.policy)), *command],
                cwd=self.policy.folder,
                env=environment() | self.home,
                pass_fds=[self.their_descriptor],
                stdout=subprocess.PIPE,
            ).stdout
        finally:
            self.started()
            self.close()

    def started(self) -> None:
        os.close(self.their_descriptor)

    def exempt(self, descriptor: int) -> None:
        """Keeps a buffer of the judge's off the submission's account, as a cgroup does itself."""
        with contextlib.suppress(OSError):
            self._status.send(b"%d" % os.fstat(descriptor).st_ino)

    def close(self) -> None:
        self._read()
        self._status.close()
        while self._cache and self._cache_folders:
            compile_cache.save(folder := self._cache_folders.pop(), self._cache)
            os.close(folder)
        if self._cgroup:
            self._cgroup.remove()

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for name in FEATURES if name in self._read().get("features", ()))

    @property
    def missing(self) -> list[str]:
        return [name for name in FEATURES if name not in self.features]

    @property
    def exit_code(self) -> int | None:
        return self._read().get("exit_code")

    @property
    def exceeded_limit(self) -> str | None:
        return "memory" if self._cgroup and self._cgroup.met_limit else self._read().get("limit")

    def _read(self) -> dict[str, Any]:
        # Linux reports a reset, once, if the sandbox has ended with exemptions unread.
        for _ in range(2):
            with contextlib.suppress(OSError):
                while (received := socket.recv_fds(self._status, 1 << 16, 1))[0]:
                    self._facts |= json.loads(received[0])
                    self._cache_folders += received[1]
        return self._facts


def sandbox_gaps() -> list[str]:
    """The sandbox's features that this machine lacks, found by starting one."""
    with tempfile.TemporaryDirectory(prefix="kernelcup-") as parent:
        (folder := Path(parent).resolve() / "probe").mkdir()
        probe = Isolation(folder, Options())
        probe.run([sys.executable, "-S", "-c", ""])
        return probe.missing


def limit_message(name: str, limits: Limits) -> str:
    return {
        "memory": f"used more than the limit of {limits.memory_mb} MB of memory (--max-memory)",
        "processes": f"ran more than the limit of {limits.processes} processes and threads "
        "(--max-processes)",
        "file": f"wrote more than the limit of {limits.file_mb} MB of files (--max-file)",
    }[name]


def _existing(paths: Sequence[Path]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(path.absolute()) for path in paths if os.access(path, os.F_OK)))


def _package_folders() -> list[Path]:
    folders = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    for name in _NEEDED_PACKAGES:
        if (found := importlib.util.find_spec(name)) and found.origin:
            folders.append(Path(found.origin).parents[1])
    return list(dict.fromkeys(folders))


def _shown() -> list[Path]:
    paths = [*map(Path, _SYSTEM), Path(sys.prefix), Path(sys.base_prefix), shipped.LIBRARY.parent]
    paths += _package_folders()
    executable = Path(sys.executable)
    while executable.is_symlink():
        executable = executable.parent / executable.readlink()
        paths.append(executable)
    paths += host.toolchain_paths()
    # A careless LD_LIBRARY_PATH must not open up a whole home, or other runs' folders.
    private = [path.resolve() for path in (Path.home(), Path(tempfile.gettempdir()))]
    return [p for p in paths if not any(each.is_relative_to(p.resolve()) for each in private)]


def _hidden(options: Options) -> list[Path]:
    """Nothing is shown unless it is needed, but these may lie in something that is, as /usr."""
    paths = [shipped.ROOT, compile_cache.path_for().parent, *options.hidden]
    paths += [Path(store)] if (store := os.environ.get("KERNELCUP_HOME")) else []
    return [*paths, shipped.LIBRARY] if options.hide_kernels else paths


def _devices() -> list[Path]:
    return [*(Path("/dev", name) for name in _DEVICES), *host.gpu_devices()]


def environment() -> dict[str, str]:
    """All that a sandbox gets of this process's variables."""
    shown = [*_shown(), *([ninja.parent] if (ninja := host.ninja()) else [])]
    reachable = [p for p in host.program_folders() if any(map(Path(p).is_relative_to, shown))]
    outside_prefix = [path for path in _package_folders() if not path.is_relative_to(sys.prefix)]
    return {
        **host.variables(),
        "PATH": ":".join(reachable),
        "PYTHONPATH": ":".join(map(str, outside_prefix)),
        "USER": "runner",
        "LANG": "C.UTF-8",
    }

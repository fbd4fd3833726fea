"""Three processes: this one makes the namespaces, its child is their init and watches the limits,
and the grandchild gives up its rights and becomes the command. When init ends, Linux ends the rest.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import socket
import stat
import struct
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import psutil

from kernelcup import records
from kernelcup.runner import linux
from kernelcup.runner.sandbox import compile_cache, filesystem, landlock, seccomp, usage
from kernelcup.runner.sandbox.policy import Policy

WATCH_INTERVAL_S = 0.05
_NEW_USER = 0x10000000
_NAMESPACES = {
    "mount namespace": 0x00020000,
    "pid namespace": 0x20000000,
    "network namespace": 0x40000000,
    "ipc namespace": 0x08000000,
}
_NOBODY = 65534
_CAPABILITY_VERSION = 0x20080522
_MAX_OPEN_FILES = 4096


class _Supervisor:
    def __init__(self, policy: Policy, command: Callable[[], NoReturn]) -> None:
        self._policy, self._command = policy, command
        self._features: list[str] = []
        self._is_root = os.getuid() == 0
        self._owner = _NOBODY if self._is_root and _is_mapped(_NOBODY) else os.getuid()
        self._has_own_users = self._has_cgroup = False

    def run(self) -> None:
        if self._policy.cgroup:
            with contextlib.suppress(OSError):
                Path(self._policy.cgroup, "cgroup.procs").write_text("0")
                self._has_cgroup = True
        if not self._is_root:
            self._has_own_users = _enter_user_namespace()
        for name, flag in _NAMESPACES.items():
            with contextlib.suppress(OSError):
                linux.call("unshare", flag)
                self._features.append(name)
        os.waitpid(self._fork(self._be_init), 0)

    def _fork(self, work: Callable[[], None]) -> int:
        if child := os.fork():
            # Only the command keeps the judge's sockets open, so that their closing means its end.
            status = self._policy.status_descriptor
            os.closerange(3, status)
            os.closerange(status + 1, _MAX_OPEN_FILES)
            return child
        try:
            linux.end_with_parent()
            work()
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def _report(self, **facts: Any) -> None:
        os.write(self._policy.status_descriptor, json.dumps(facts).encode())

    def _be_init(self) -> None:
        os.umask(0o022)
        if "mount namespace" in self._features:
            try:
                filesystem.build(self._policy, self._owner)
            except OSError:  # As in a container that masks parts of /proc.
                self._features.remove("mount namespace")
            else:
                filesystem.enter(self._policy)
                self._hand_out_cache()
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        # Not getpid(): with no /proc of its own, this process has another number there.
        myself = psutil.Process(int(Path("/proc/self").readlink().name))
        command = self._fork(self._be_command)
        linux.prctl(linux.PR_SET_DUMPABLE, 0)  # No ptrace, and no way to its descriptors.
        meter = usage.MemoryMeter(
            self._policy.folder if "mount namespace" in self._features else None,
            "ipc namespace" in self._features,
            self._policy.status_descriptor,
        )
        while True:
            signal.sigtimedwait([signal.SIGCHLD], WATCH_INTERVAL_S)
            if limit := self._exceeded_limit(myself, meter):
                return self._report(limit=limit)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == command:
                    return self._report(exit_code=os.waitstatus_to_exitcode(ended[1]))

    def _hand_out_cache(self) -> None:
        """The judge's descriptor keeps the folder readable after the sandbox has ended."""
        os.environ.update(compile_cache.VARIABLES)
        if self._policy.cache:
            folder = os.open(compile_cache.FOLDER, os.O_RDONLY)
            with socket.socket(fileno=os.dup(self._policy.status_descriptor)) as status:
                socket.send_fds(status, [b"{}"], [folder])
            os.close(folder)

    def _exceeded_limit(self, init: psutil.Process, meter: usage.MemoryMeter) -> str | None:
        processes = [usage.threads_of(child.pid) for child in init.children(recursive=True)]
        if sum(map(len, processes)) > self._policy.processes:
            return "processes"
        # The last thread, since the first may have exited while the others live on.
        tasks = [threads[-1] for threads in processes if threads]
        if not self._has_cgroup and meter.exceeds(self._policy.memory_bytes, tasks):
            return "memory"
        return None

    def _be_command(self) -> None:
        policy = self._policy
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        self._give_up_privileges()
        self._set_limits()
        has_own_root = "mount namespace" in self._features
        # CUDA writes to /proc, to name its threads.
        writable = [policy.folder, *policy.devices, "/proc" if has_own_root else "/proc/self"]
        with contextlib.suppress(OSError):
            if has_own_root:
                landlock.restrict(["/"], [], [*writable, *filesystem.SCRATCH_FOLDERS])
            else:
                landlock.restrict([*policy.shown, "/proc"], policy.hidden, writable)
            self._features.append("landlock")
        with contextlib.suppress(OSError):
            seccomp.restrict()
            self._features.append("seccomp")
        self._report(features=self._features)
        os.close(policy.status_descriptor)
        self._command()

    def _give_up_privileges(self) -> None:
        _empty_bounding_set()
        # Outside its own root, another user might not reach Python's folder.
        if self._owner != os.getuid() and "mount namespace" in self._features:
            os.fchown(1, self._owner, self._owner)  # So that /dev/stdout can be opened.
            os.setgroups(_device_groups(self._policy))
            os.setresgid(*[self._owner] * 3)
            os.setresuid(*[self._owner] * 3)
            linux.prctl(linux.PR_SET_DUMPABLE, 1)
            # Sandboxes share `nobody`, but not its process count.
            self._has_own_users = _enter_user_namespace()
        _drop_capabilities()
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        self._features.append("no new privileges")

    def _set_limits(self) -> None:
        limits = {
            resource.RLIMIT_FSIZE: self._policy.file_bytes,
            resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }
        if self._has_own_users:
            # Stops a fork bomb between two looks. Init's lower limit is the one with a message.
            limits[resource.RLIMIT_NPROC] = 2 * self._policy.processes
        for kind, wanted in limits.items():
            hard = resource.getrlimit(kind)[1]
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(kind, (limit, limit))
        self._features.append("resource limits")


def _device_groups(policy: Policy) -> list[int]:
    """ROCm's devices are open only to a group such as `render`. Root's group is never given."""
    devices = (Path(device).stat() for device in policy.devices)
    groups = {device.st_gid for device in devices if not device.st_mode & stat.S_IWOTH}
    return [group for group in groups if group and _is_mapped(group, "gid_map")]


def _enter_user_namespace() -> bool:
    user, group = os.getuid(), os.getgid()
    try:
        linux.call("unshare", _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    except OSError:
        return False
    return True


def _empty_bounding_set() -> None:
    """So that exec gives no capability back, even to root."""
    for capability in range(64):
        with contextlib.suppress(OSError):
            linux.prctl(linux.PR_CAPBSET_DROP, capability)


def _drop_capabilities() -> None:
    """Those in hand, which a runner that is forked and never execs would keep."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    linux.call("capset", header, bytes(24))


def _is_mapped(number: int, table: str = "uid_map") -> bool:
    lines = Path("/proc/self", table).read_text().splitlines()
    return any(0 <= number - int(first) < int(count) for first, _, count in map(str.split, lines))


def protect_executable() -> None:
    """For a fork server, which must exec itself afterwards.

    A fork's /proc/self/exe leads to the mount that Python was started from, past the sandbox's
    root. This makes that a read-only one.
    """
    if os.getuid():
        _enter_user_namespace()
    with contextlib.suppress(OSError):  # The sandbox will then report its missing mount namespace.
        linux.call("unshare", _NAMESPACES["mount namespace"])
        filesystem.cover_read_only(Path(sys.executable).resolve())


def supervise(policy: Policy, command: Callable[[], NoReturn]) -> None:
    """Runs `command` in the sandbox, and returns once that has ended."""
    linux.end_with_parent()
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # The judge sends it to the whole group.
    _Supervisor(policy, command).run()


def main() -> None:
    _, policy, *command = sys.argv
    supervise(records.from_json(Policy, json.loads(policy)), lambda: os.execvp(command[0], command))

"""Builds the sandbox's root: system folders read-only, one small tmpfs to write in, no more."""

import contextlib
import os
import platform
import re
import shutil
from pathlib import Path

from kernelcup.runner import linux
from kernelcup.runner.sandbox import compile_cache
from kernelcup.runner.sandbox.policy import Policy

_RDONLY, _NOSUID, _NODEV, _NOEXEC, _REMOUNT = 1, 2, 4, 8, 32
_BIND, _RECURSIVE, _PRIVATE, _SLAVE = 1 << 12, 1 << 14, 1 << 18, 1 << 19
_DETACH = 2
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_MAX_FILES = 200_000
SCRATCH_FOLDERS = ("/tmp", "/dev/shm")


def build(policy: Policy, owner: int) -> None:
    """Needs a new mount namespace. If this raises, the process still has its old root."""
    root = Path(policy.mount_point)
    linux.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    _mount_tmpfs(root, "mode=755")
    _add_scratch(policy, root, owner)
    _add_shown(policy, root)
    for device in policy.devices:
        _bind(Path(device), _inside(root, device))
    (root / "proc").mkdir()
    linux.call("mount", "proc", root / "proc", "proc", _NOSUID | _NODEV | _NOEXEC, None)
    (root / "etc").mkdir(exist_ok=True)
    (root / "etc/passwd").write_text(f"runner:x:{owner}:{owner}::{policy.folder}:/bin/sh\n")


def enter(policy: Policy) -> None:
    links = {path: str(Path(path).resolve()) for path in policy.shown}
    links["/dev/fd"] = "/proc/self/fd"
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        links[f"/dev/{name}"] = f"/proc/self/fd/{number}"
    os.chdir(policy.mount_point)
    linux.call("syscall", _PIVOT_ROOT[platform.machine()], ".", ".")
    linux.call("umount2", ".", _DETACH)  # The old root, which now lies on top of the new one.
    for path, target in sorted(links.items()):
        if not os.path.lexists(path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).symlink_to(target)
    _make_read_only(Path("/"))
    os.chdir(policy.folder)


def cover_read_only(path: Path) -> None:
    """Needs a new mount namespace, which goes on receiving the machine's mounts."""
    linux.call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)
    _bind(path, path)
    _make_read_only(path)


def _add_scratch(policy: Policy, root: Path, owner: int) -> None:
    """The working folder, /tmp and /dev/shm share one tmpfs, and so one limit."""
    scratch = root / ".scratch"
    cached = compile_cache.load(Path(policy.cache)) if policy.cache else {}
    staged = sum(path.stat().st_size + 4096 for path in Path(policy.folder).rglob("*"))
    staged += sum(len(content) + 4096 for *_, content in cached.values())
    _mount_tmpfs(scratch, f"size={policy.file_bytes + staged},nr_inodes={_MAX_FILES}")
    for number, target in enumerate((*SCRATCH_FOLDERS, policy.folder)):
        part = scratch / str(number)
        if target == policy.folder:
            shutil.copytree(target, part)
        elif Path(compile_cache.FOLDER).is_relative_to(target):
            compile_cache.unpack(cached, part / Path(compile_cache.FOLDER).name)
        part.mkdir(exist_ok=True)
        if os.getuid() != owner:
            for path in (part, *part.rglob("*")):
                os.chown(path, owner, owner)
        _bind(part, _inside(root, target))
    linux.call("umount2", scratch, _DETACH)
    scratch.rmdir()


def _add_shown(policy: Policy, root: Path) -> None:
    wanted = {Path(path).resolve(): False for path in policy.hidden}
    wanted |= {Path(path).resolve(): True for path in policy.shown}
    mounted = []
    for path in sorted(wanted):  # A folder sorts before what it holds.
        inherited = next((wanted[parent] for parent in path.parents if parent in wanted), False)
        if wanted[path] == inherited:
            continue
        target = _inside(root, path)
        if wanted[path]:
            _bind(path, target)
        elif path.is_dir():
            _mount_tmpfs(target, "mode=755")
        else:
            _bind(Path("/dev/null"), target)
        mounted.append(target)
    for target in mounted:
        _make_read_only(target)
    for point in _mount_points():
        if any(point.is_relative_to(target) for target in mounted):
            with contextlib.suppress(PermissionError, FileNotFoundError):  # Out of reach, then.
                _make_read_only(point)


def _inside(root: Path, path: str | Path) -> Path:
    return root / Path(path).relative_to("/")


def _mount_tmpfs(target: Path, options: str) -> None:
    target.mkdir(exist_ok=True)
    linux.call("mount", "tmpfs", target, "tmpfs", _NOSUID | _NODEV, options)


def _bind(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir(exist_ok=True)
    elif not target.exists():
        target.touch()
    linux.call("mount", source, target, None, _BIND | _RECURSIVE, None)


def _make_read_only(point: Path) -> None:
    # In a user namespace a remount must keep the flags that the mount came with.
    kept = os.statvfs(point).f_flag & (_NOSUID | _NODEV | _NOEXEC)
    linux.call("mount", None, point, None, _REMOUNT | _BIND | _RDONLY | kept, None)


def _mount_points() -> list[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    escaped = (line.split(b" ")[4] for line in lines)
    points = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), e) for e in escaped)
    return [Path(os.fsdecode(point)) for point in points]

"""Landlock: a second wall behind the namespaces, and the first where those are forbidden."""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelcup.runner import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_TRUNCATE, _IOCTL_DEV = 1 << 14, 1 << 15
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
# How many rights over files each version of the interface knows; later ones know at least 16.
_RIGHT_COUNTS = {1: 13, 2: 14, 3: 15, 4: 15}
_SCOPED_SINCE = 6  # Abstract sockets and signals can be kept inside the sandbox.


def restrict(readable: Sequence[str], hidden: Sequence[str], writable: Sequence[str]) -> None:
    """Raises OSError where the kernel has no Landlock."""
    version = linux.call("syscall", _CREATE_RULESET, None, 0, 1)
    every_right = (1 << _RIGHT_COUNTS.get(version, 16)) - 1
    attributes = struct.pack("=QQQ", every_right, 0, 0b11 if version >= _SCOPED_SINCE else 0)
    ruleset = linux.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    excluded = [Path(path).resolve() for path in hidden]
    rules = [rule for path in readable for rule in _read_rules(Path(path).resolve(), excluded)]
    for path, rights in [*rules, *((Path(path), every_right) for path in writable)]:
        descriptor = os.open(path, os.O_PATH)
        allowed = rights if path.is_dir() else rights & _FILE_RIGHTS
        linux.call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _read_rules(path: Path, hidden: Sequence[Path]) -> Iterator[tuple[Path, int]]:
    """Rules can only allow, so a folder that holds a hidden path is allowed entry by entry."""
    if not any(path in each.parents for each in hidden):
        yield path, _READ
        return
    yield path, _READ_DIR
    for entry in path.iterdir():
        if entry not in hidden and not entry.is_symlink():
            yield from _read_rules(entry, hidden)

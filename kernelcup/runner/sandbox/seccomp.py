"""Refuses the system calls that reach past a namespace or a limit, such as vsock and io_uring."""

import ctypes
import errno
import platform
import socket
import struct
from typing import NamedTuple

from kernelcup.runner import linux


class _Numbers(NamedTuple):
    architecture: int
    socket: int
    refused: tuple[int, ...]
    """add_key, request_key, keyctl; and io_uring_setup, whose rings can open sockets too."""


_NUMBERS = {
    "x86_64": _Numbers(0xC000003E, 41, (248, 249, 250, 425)),
    "aarch64": _Numbers(0xC00000B7, 198, (217, 218, 219, 425)),
}
# Reported as absent, so that libraries do without. clone3 can start a process in another cgroup,
# and what memfd_secret holds shows nowhere in /proc.
_ABSENT_CALLS = (435, 447)
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # Offsets in struct seccomp_data.
_X32_CALLS = 0x40000000
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _FILTER_MODE = 22, 2


def restrict() -> None:
    """Leaves only Unix and netlink sockets. Raises OSError where that cannot be done."""
    if not (numbers := _NUMBERS.get(platform.machine())):
        raise OSError(errno.ENOSYS, "no filter for this architecture")
    allow, refuse = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM)
    # An instruction is (operation, how many to skip if true, if false, operand).
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_JUMP_IF_EQUAL, 1, 0, numbers.architecture), refuse]
    program += [(_LOAD, 0, 0, _CALL), (_JUMP_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in numbers.refused:
        program += [(_JUMP_IF_EQUAL, 0, 1, call), refuse]
    for call in _ABSENT_CALLS:
        program += [(_JUMP_IF_EQUAL, 0, 1, call), (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)]
    program += [(_JUMP_IF_EQUAL, 1, 0, numbers.socket), allow, (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    for family in (socket.AF_UNIX, socket.AF_NETLINK):
        program += [(_JUMP_IF_EQUAL, 0, 1, family), allow]
    program.append(refuse)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    linux.call("prctl", _PR_SET_SECCOMP, _FILTER_MODE, header, 0, 0)

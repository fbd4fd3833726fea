"""The system calls that Python's standard library lacks."""

import ctypes
import os
import signal
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38


def call(function: str, *arguments: Any) -> int:
    """Calls libc, and raises OSError on failure. Integers pass as longs, paths as strings."""
    converted = [
        ctypes.c_long(argument)
        if isinstance(argument, int)
        else os.fsencode(argument)
        if isinstance(argument, str | os.PathLike)
        else argument
        for argument in arguments
    ]
    returned = getattr(_libc, function)(*converted)
    if returned < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return returned


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def end_with_parent(how: signal.Signals = signal.SIGKILL) -> None:
    prctl(PR_SET_PDEATHSIG, how)

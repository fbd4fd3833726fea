"""Makes runs on one GPU take turns, across users. The kernel frees a dead holder's lock."""

import contextlib
import fcntl
import getpass
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelcup.errors import UsageError
from kernelcup.judge.options import Progress
from kernelcup.result import Device

# Not the temporary folder, which differs from user to user.
LOCK_FOLDER = Path("/tmp")


def turn_on(
    device: Device, purpose: str, progress: Callable[[Progress], None], *, alone: bool
) -> contextlib.AbstractContextManager[None]:
    """A turn on the one device that this process sees. A CPU has no turns."""
    if device.type == "cpu":
        return contextlib.nullcontext()
    import torch  # Tools import this module, and start their runner, before they pay for torch.

    def on_wait(holder: str) -> None:
        progress(Progress(f"waiting for the GPU, in use by {holder}", notice=True))

    path = LOCK_FOLDER / f"kernelcup-gpu-{torch.cuda.get_device_properties(0).uuid}.lock"
    return take_turn(path, purpose, on_wait, alone=alone)


@contextlib.contextmanager
def take_turn(
    path: Path, purpose: str, on_wait: Callable[[str], None], *, alone: bool
) -> Iterator[None]:
    """Timed runs go `alone`; runs that only check may go together."""
    kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    descriptor = _open(path)
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait(os.pread(descriptor, 300, 0).decode(errors="replace") or "another run")
            fcntl.flock(descriptor, kind)
        holder = f"{_user()} (process {os.getpid()}, {purpose}, since {time.strftime('%H:%M:%S')})"
        os.ftruncate(descriptor, 0)
        os.pwrite(descriptor, holder.encode(errors="replace"), 0)
        yield
    finally:
        os.close(descriptor)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


def _open(path: Path) -> int:
    try:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            # In a sticky folder Linux refuses O_CREAT on another user's file.
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except OSError as error:
        raise UsageError(f"cannot open the GPU's lock {path}: {error.strerror}") from None
    os.fchmod(descriptor, 0o666)
    return descriptor

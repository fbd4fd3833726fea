"""Who may open the store, which holds every source and seed: its owner, or the folder's team.

All of this goes by path. Closing a descriptor of the file would drop SQLite's locks on it.
"""

import contextlib
import os
import stat
from pathlib import Path

_PUBLIC_SCRATCH = stat.S_IWOTH | stat.S_ISVTX  # Such as /tmp, which is no team's.


def create(database: Path) -> None:
    """Makes the file, empty, unless it exists. If that fails, SQLite says why when it opens it."""
    with contextlib.suppress(OSError):
        database.touch(0o600, exist_ok=False)
        if _give_to_team(database):
            database.chmod(0o660)


def restrict(database: Path) -> None:
    """Closes a store that all can read but not write, as release 0.1 made it. Others stand."""
    with contextlib.suppress(OSError):  # Only its owner can.
        mode = database.stat().st_mode
        if mode & (stat.S_IROTH | stat.S_IWOTH) == stat.S_IROTH:
            is_shared = mode & stat.S_IWGRP or _give_to_team(database)
            database.chmod(mode & 0o700 | (0o060 if is_shared else 0))
    # SQLite makes these in the group of whoever comes first, which would lock the others out.
    for suffix in ("-wal", "-shm"):
        with contextlib.suppress(OSError):
            wanted, beside = database.stat(), Path(f"{database}{suffix}")
            beside.chmod(stat.S_IMODE(wanted.st_mode))
            os.chown(beside, -1, wanted.st_gid)


def _give_to_team(database: Path) -> bool:
    """Moves the file into its folder's group, if that may write there and we belong to it."""
    folder = database.parent.stat()
    if not folder.st_mode & stat.S_IWGRP or folder.st_mode & _PUBLIC_SCRATCH == _PUBLIC_SCRATCH:
        return False
    try:
        os.chown(database, -1, folder.st_gid)
    except OSError:
        return False
    return True

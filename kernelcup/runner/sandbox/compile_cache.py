"""Carries what compilers have built from one sandbox to a later one, as a single file.

A sandbox works on a copy in its own tmpfs. So it cannot fill the disk, runs that share a cache
cannot disturb each other, and the file is only ever written by the judge.
"""

import contextlib
import hashlib
import os
import pickle
import stat
import tempfile
from pathlib import Path

FOLDER = "/tmp/.cache"
"""The same in every sandbox, since ninja and Triton record absolute paths."""
VARIABLES = {
    "XDG_CACHE_HOME": FOLDER,  # For torch's extensions, and our own.
    "TRITON_CACHE_DIR": f"{FOLDER}/triton",
    "TORCHINDUCTOR_CACHE_DIR": f"{FOLDER}/inductor",
    "CUDA_CACHE_PATH": f"{FOLDER}/cuda",
    "CUPY_CACHE_DIR": f"{FOLDER}/cupy",
}
MAX_BYTES = 100_000_000
"""A cache that outgrows this starts afresh, since every run pays for copying it."""
MAX_TOTAL_BYTES = 2_000_000_000
_BYTES_PER_NAME = 20_000  # A name takes about as long to copy as so many bytes.
_SUFFIX = ".cache"

Files = dict[str, tuple[int, int, bytes]]
"""By relative path: the mode, the time of the last change in nanoseconds, and the content."""


def path_for(*owner: object) -> Path:
    """Runs share a cache if they give the same words."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return (
        home / "kernelcup-sandbox" / (hashlib.sha256(ascii(owner).encode()).hexdigest() + _SUFFIX)
    )


def load(path: Path) -> Files:
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        if os.fstat(file.fileno()).st_uid == os.getuid():
            return pickle.load(file)
    return {}


def unpack(files: Files, folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, (mode, changed_ns, content) in files.items():
        # An earlier sandbox chose these, and must not be able to spoil the making of this one.
        with contextlib.suppress(OSError):
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(mode)
            os.utime(path, ns=(changed_ns, changed_ns))


def save(folder: int, path: Path) -> None:
    """`folder` is a descriptor of a sandbox's copy. A cache that cannot be kept only costs time."""
    with contextlib.suppress(OSError):
        if not (files := _read(folder)):
            return path.unlink(missing_ok=True)
        if files == load(path):
            return path.touch()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            (draft := Path(drafts, path.name)).touch(0o600)
            draft.write_bytes(pickle.dumps(files))
            draft.replace(path)
        _drop_least_used(path.parent)
    return None


def _read(folder: int) -> Files:
    """Its plain files. The sandbox chose every name, so no link is followed."""
    files: Files = {}
    room = MAX_BYTES
    for parent, folders, names, descriptor in os.fwalk(dir_fd=folder):
        room -= _BYTES_PER_NAME * (len(folders) + len(names))
        if room < 0 or len(parent) > 500:
            return {}
        # torch leaves its lock behind if a build is killed, and would wait on it for ever.
        for name in set(names) - {"lock"}:
            if stat.S_ISREG(os.lstat(name, dir_fd=descriptor).st_mode):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with os.fdopen(os.open(name, flags, dir_fd=descriptor), "rb") as file:
                    status = os.fstat(file.fileno())
                    if (room := room - status.st_size) < 0:
                        return {}
                    mode, content = status.st_mode & 0o700 | 0o600, file.read(status.st_size)
                files[f"{parent}/{name}"] = mode, status.st_mtime_ns, content
    return files


def _drop_least_used(folder: Path) -> None:
    statuses = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}
    total = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime):
        if (total := total + statuses[path].st_size) > MAX_TOTAL_BYTES:
            path.unlink(missing_ok=True)

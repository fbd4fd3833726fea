from dataclasses import dataclass

FEATURES = (
    "mount namespace",
    "pid namespace",
    "network namespace",
    "ipc namespace",
    "landlock",
    "seccomp",
    "no new privileges",
    "resource limits",
)


@dataclass(frozen=True)
class Policy:
    """What the judge tells the supervisor. Paths are absolute."""

    folder: str
    """The staged files: the working folder, and the only one that may be written."""
    mount_point: str
    """An empty folder to build the new root in."""
    shown: tuple[str, ...]
    hidden: tuple[str, ...]
    """Where a shown and a hidden path nest, the deeper one decides."""
    devices: tuple[str, ...]
    memory_bytes: int
    cgroup: str | None
    """One to join, which limits memory. Without it memory is measured."""
    processes: int
    file_bytes: int
    cache: str | None
    """The file of a compile cache to start with."""
    status_descriptor: int
    """A packet socket. It gets JSON: the features in force, and at the end an exit code or a
    limit's name; also a descriptor of the compile cache's folder. It brings the inodes of the
    judge's own buffers."""

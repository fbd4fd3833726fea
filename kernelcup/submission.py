"""A candidate file, as the judge takes it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from kernelcup.errors import UsageError

MAX_SOURCE_BYTES = 1_000_000
"""Of an entry, with all its files."""
MAX_FILES = 200
# Only the last part has a dot, so no file can take a folder's place.
_FILE_NAME = re.compile(r"(\w[\w +-]{0,59}/){0,10}\w[\w .+-]{0,59}\.\w{1,20}")
_NEEDS = re.compile(
    r"^(?:#|//)[ \t]*!KERNELCUP[ \t]+needs[ \t]+(\S+)", re.IGNORECASE | re.MULTILINE
)


@dataclass(frozen=True)
class Submission:
    name: str
    """What tables call it."""
    source: str
    """With no byte-order mark, and with Unix line ends."""
    folder: Path | None = None
    """Where it was read from. Outside the sandbox it may import its neighbours there."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """More files to stage beside it, by relative path."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to set in its runner, inside the sandbox too."""
    library: Mapping[str, bytes] | None = None
    """A snapshot to run against in place of kernelcup/kernels, by path relative to that."""
    link_target: str = ""
    """What the file is called in `folder`, if `name` is that of a link to it."""
    cache: Path | None = None
    """A file in which a sandboxed run keeps what it compiled, for later runs that name it too."""

    @property
    def path(self) -> Path | None:
        return self.folder / (self.link_target or self.name) if self.folder else None

    @property
    def needs(self) -> list[str]:
        """What its `#!KERNELCUP needs` lines name: a type of device, or an architecture."""
        return [need.lower() for need in _NEEDS.findall(self.source)]

    @property
    def is_cuda(self) -> bool:
        """Whether the source is CUDA C++, not Python."""
        return self.name.lower().endswith(".cu")

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        """Raises `UsageError` unless they are fit to be stored with it and staged beside it."""
        check_file_names(files)
        size = len(self.source.encode()) + sum(map(len, files.values()))
        if files and size > MAX_SOURCE_BYTES:
            largest = max(files, key=lambda name: len(files[name]))
            raise UsageError(
                f"{self.name} and its files are over the limit of 1 MB; the largest is {largest}"
            )
        return replace(self, files=dict(sorted(files.items())))

    @classmethod
    def from_bytes(cls, name: str, content: bytes, folder: Path | None = None) -> Self:
        if len(content) > MAX_SOURCE_BYTES:
            raise UsageError(f"{name} is over the limit of 1 MB")
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise UsageError(f"{name} is not UTF-8 (byte {error.start}); save it as that") from None
        return cls(name, re.sub(r"\r\n?", "\n", text), folder)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_SOURCE_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        real = path.resolve()
        submission = cls.from_bytes(path.name, content, real.parent)
        return replace(submission, link_target=real.name if real.name != path.name else "")

    def directive(self, key: str) -> str | None:
        """The value of a `#!POPCORN key value` line; `key` is `leaderboard` or `gpu`."""
        pattern = rf"^[ \t]*(?:#|//)[ \t]*!POPCORN[ \t]+{key}s?[ \t]+(\S+)"
        found = re.search(pattern, self.source, re.IGNORECASE | re.MULTILINE)
        return found[1] if found else None


def check_file_names(names: Collection[str]) -> None:
    if len(names) > MAX_FILES:
        raise UsageError(f"an entry has at most {MAX_FILES} further files, not {len(names)}")
    for name in names:
        if not _FILE_NAME.fullmatch(name) or max(map(len, name.encode().split(b"/"))) > 255:
            raise UsageError(
                f"an entry cannot have the file {name[:120]!r}: give a relative path of plain "
                "names, such as ops/tile.cuh, with a suffix on the file and on no folder"
            )
        if name in ("submission.py", "submission.cu"):
            raise UsageError(f"the name {name} is taken by the entry itself while it runs")

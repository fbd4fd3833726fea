"""The JSON Lines file of a suite: one line for each entry, on the disk as soon as it is judged."""

import contextlib
import dataclasses
import fcntl
import json
import os
from dataclasses import dataclass
from pathlib import Path

from kernelcup import records
from kernelcup.errors import UsageError
from kernelcup.result import Result, Status

SCHEMA = 1
_OPENING = b'{"schema": '


@dataclass(frozen=True)
class Outcome:
    entry: str
    problem: str
    digest: str
    """Of the entry's files, the problem's version, the options and the kind of device."""
    status: Status
    message: str = ""
    time_s: float | None = None
    reference_s: float | None = None

    @property
    def speedup(self) -> float | None:
        return self.reference_s / self.time_s if self.reference_s and self.time_s else None


class Ledger:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise UsageError(f"cannot write {path}: it is not a plain file")
        self._path = path
        self._known: dict[str, Outcome] = {}
        try:
            self._file = path.open("a+b")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        try:
            self._resume()
        except BaseException:
            self._file.close()
            raise

    def close(self) -> None:
        with contextlib.suppress(OSError):  # What cannot be written has been reported.
            self._file.close()

    def find(self, entry: str, digest: str) -> Outcome | None:
        known = self._known.get(entry)
        return known if known and known.digest == digest else None

    def add(self, outcome: Outcome, result: Result | None) -> None:
        line = {"schema": SCHEMA, **records.to_json(outcome), "speedup": outcome.speedup}
        line["result"] = result and result.to_json()
        try:
            self._file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise UsageError(f"cannot write {self._path}: {error.strerror}") from None

    def _resume(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another suite is writing {self._path}") from None
        self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            try:
                if line.strip():
                    outcome = records.from_json(Outcome, json.loads(line))
                    self._known[outcome.entry] = dataclasses.replace(outcome, message="")
                if not line.endswith(b"\n"):
                    self._file.write(b"\n")
            except (ValueError, RecursionError):
                if line.endswith(b"\n") or line[: len(_OPENING)] != _OPENING[: len(line)]:
                    where = f"{self._path}, line {number}"
                    raise UsageError(f"{where} is not a suite's; choose another -o") from None
                self._file.truncate(self._file.tell() - len(line))  # A kill cut it short.

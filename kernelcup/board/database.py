"""The SQLite file: connections, transactions, migrations and the messages for its faults.

The schema comes in named parts, each with its own list of migrations, so a module adds its tables
with `database.migrate("tuning", MIGRATIONS)` and touches nobody else's. A migration is an SQL
script. Once released it never changes: append another.
"""

import contextlib
import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelcup.board import permissions
from kernelcup.errors import UsageError

FILE_NAME = "kernelcup.db"
_APPLICATION_ID = 0x4B435550  # "KCUP"
_BUSY_TIMEOUT_S = 60
_OLDEST_SQLITE = (3, 35)  # For RETURNING.

_DAMAGED = "is damaged; restore a backup, or move the file away to start a new one"
_FAULTS = {
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. What it held is intact",
    sqlite3.SQLITE_IOERR: "met a disk error; is the disk full? What it held is intact",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_READONLY: "is read-only for this user",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check its folder's permissions and free space",
    sqlite3.SQLITE_BUSY: f"has been locked by another process for {_BUSY_TIMEOUT_S} s",
}


class StoreError(UsageError):
    """The store cannot be read or written."""


def default_home() -> Path:
    """The store's folder: KERNELCUP_HOME, else the user's data folder."""
    if home := os.environ.get("KERNELCUP_HOME"):
        return Path(home).expanduser().resolve()
    return user_home()


def user_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "kernelcup"


class Database:
    """May be shared between threads, each of which gets its own connection.

    With no `home` it lives in memory, for one thread.
    """

    def __init__(self, home: Path | None) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(
                f"the store needs SQLite 3.35 or later, and this Python has"
                f" {sqlite3.sqlite_version}; use a Python with a newer one, such as conda's or uv's"
            )
        self.home = home
        self.path = str(home / FILE_NAME) if home else ":memory:"
        self._local = threading.local()
        # Threads queue here rather than in SQLite's busy handler, which sleeps and is unfair.
        self._writer = threading.RLock()
        with self._explained(), self._alone():
            if home:
                permissions.create(home / FILE_NAME)
            self._adopt(self._connection())
            if home:
                permissions.restrict((home / FILE_NAME).resolve())

    def read(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        """One consistent view of the store. Inside another transaction it joins that."""
        return self._transaction("BEGIN")

    @contextlib.contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on disk when the outermost block ends."""
        with self._writer, self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def migrate(self, part: str, migrations: Sequence[str]) -> None:
        """Brings one part of the schema up to date. Its version is the number of migrations."""
        if self._version(part, len(migrations)) == len(migrations):
            return
        with self.write() as connection:
            for script in migrations[self._version(part, len(migrations)) :]:
                # Not executescript, which would commit what came before it.
                for statement in _statements(script):
                    connection.execute(statement)
            connection.execute(
                "REPLACE INTO schema_versions VALUES (?, ?)", (part, len(migrations))
            )

    def backup(self, target: Path) -> None:
        """Writes a consistent copy, while others go on reading and writing."""
        try:
            target.touch(0o600, exist_ok=False)
        except FileExistsError:
            raise UsageError(f"{target} already exists") from None
        except OSError as error:
            raise StoreError(f"cannot back up to {target}: {error.strerror}") from None
        try:
            self._connection().execute("VACUUM INTO ?", (str(target),))
        except sqlite3.Error as error:
            target.unlink(missing_ok=True)
            raise StoreError(f"cannot back up to {target}: {error}") from None

    def _version(self, part: str, newest: int) -> int:
        with self.read() as connection:
            query = "SELECT coalesce(max(version), 0) FROM schema_versions WHERE part = ?"
            (version,) = connection.execute(query, (part,)).fetchone()
        if version > newest:
            raise StoreError(
                f"the store {self.path} was written by a newer kernelcup ({part} schema {version};"
                f" this one reads up to {newest}). Upgrade kernelcup"
            )
        return version

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA synchronous = FULL")
            self._local.connection = connection
        return self._local.connection

    def _adopt(self, connection: sqlite3.Connection) -> None:
        (owner,) = connection.execute("PRAGMA application_id").fetchone()
        (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
        if owner != _APPLICATION_ID and tables:
            raise StoreError(f"{self.path} is a database of another program")
        connection.execute("PRAGMA journal_mode = WAL")
        if not tables:
            with self.write():
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(
                    "CREATE TABLE schema_versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL)"
                )

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Switching a new file to WAL fails at once, rather than waits, if another is doing so."""
        if self.home is None:
            yield
            return
        try:
            self.home.mkdir(0o700, parents=True, exist_ok=True)
            folder = os.open(self.home, os.O_RDONLY)
        except OSError as error:
            raise StoreError(f"cannot keep a store in {self.home}: {error.strerror}") from None
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._explained():
            connection = self._connection()
            if connection.in_transaction:
                yield connection
                return
            connection.execute(begin)
            with connection:
                yield connection

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            fault = _FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
            if fault is None:
                raise
            raise StoreError(f"the store {self.path} {fault} ({error})") from None


def _statements(script: str) -> Iterator[str]:
    pending = ""
    for piece in script.split(";"):
        pending += piece + ";"
        if sqlite3.complete_statement(pending):
            yield pending
            pending = ""

"""The record of what organisers have done. It is only ever added to."""

from dataclasses import dataclass

from kernelcup.board import names
from kernelcup.board.database import Database
from kernelcup.board.model import timestamp


@dataclass(frozen=True)
class Action:
    time: str
    actor: str
    action: str
    """Named as the `admin` command that does it."""
    detail: str


def record(database: Database, actor: str, action: str, detail: str) -> None:
    with database.write() as db:
        values = (timestamp(), names.storable(actor), action, names.storable(detail))
        db.execute("INSERT INTO audit_log VALUES (NULL, ?, ?, ?, ?)", values)


def newest_first(database: Database, limit: int = -1, offset: int = 0) -> tuple[list[Action], int]:
    """With how many there are in all."""
    with database.read() as db:
        query = (
            "SELECT time, actor, action, detail FROM audit_log ORDER BY id DESC LIMIT ? OFFSET ?"
        )
        actions = [Action(*row) for row in db.execute(query, (limit, offset))]
        return actions, db.execute("SELECT count(*) FROM audit_log").fetchone()[0]

"""Which competition a store serves, so that only the first `serve` need be told."""

import os
from pathlib import Path

from kernelcup.board.store import Store
from kernelcup.errors import UsageError
from kernelcup.server.competition import DEFAULT_FILE, Competition, load_competition


def remember(store: Store, competition: Competition) -> None:
    # The default file moves with the installation.
    path = b"" if competition.path == DEFAULT_FILE.resolve() else os.fsencode(competition.path)
    with store.database.write() as db:
        db.execute("DELETE FROM served")
        db.execute("INSERT INTO served VALUES (?)", (path,))


def competition_of(store: Store, given: Path | None = None) -> Competition:
    """The one `given`, else the one that was last served, else the default."""
    if given:
        return load_competition(given)
    with store.database.read() as db:
        if served := db.execute("SELECT competition_file FROM served").fetchone():
            path = Path(os.fsdecode(served[0] or DEFAULT_FILE))
            if not path.exists():
                raise UsageError(
                    f"this store serves {path}, which is gone; give --competition FILE"
                )
            return load_competition(path)
        default = load_competition(DEFAULT_FILE)
        query = (
            "SELECT DISTINCT problem FROM submissions WHERE id IN (SELECT submission_id FROM jobs)"
        )
        if others := [name for (name,) in db.execute(query) if not default.find(name)]:
            raise UsageError(
                f"this store has uploads for {others[0]}, which is not in the default competition;"
                " give --competition FILE"
            )
        return default

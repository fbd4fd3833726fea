"""The traces of popcorn-cli's profile mode, which only their owner sees."""

import json
from collections.abc import Sequence
from typing import Any

from kernelcup.board.names import one_line
from kernelcup.board.store import Store
from kernelcup.tools.profile import CaseProfile

# The runner words a trace, so it is cut to size and made fit for a terminal.
_MAX_ROWS, _MAX_CHARACTERS = 100, 1000


def save(store: Store, entry_id: int, cases: Sequence[CaseProfile]) -> None:
    document = json.dumps([_sanitized(case.to_json()) for case in cases])
    with store.database.write() as db:
        db.execute("REPLACE INTO profiles VALUES (?, ?)", (entry_id, document))


def load(store: Store, entry_id: int) -> list[dict[str, Any]]:
    """One for each timed case, or none from a worker that is too old to trace."""
    with store.database.read() as db:
        query = "SELECT cases FROM profiles WHERE submission_id = ?"
        row = db.execute(query, (entry_id,)).fetchone()
    return json.loads(row[0]) if row else []


def _sanitized(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sanitized(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_sanitized, value[:_MAX_ROWS]))
    return one_line(value[:_MAX_CHARACTERS]) if isinstance(value, str) else value

"""Export and import as JSON, and the shipped records, which are such exports."""

import dataclasses
import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

from kernelcup import records, shipped
from kernelcup.board.model import Entry, timestamp
from kernelcup.board.store import Store
from kernelcup.errors import RecordError, UsageError
from kernelcup.problem import is_safe_name
from kernelcup.result import Result
from kernelcup.submission import MAX_SOURCE_BYTES

SCHEMA = 1
RECORDS = shipped.LEADERBOARD / "records"


def entry_to_json(entry: Entry) -> dict[str, Any]:
    document = records.to_json(dataclasses.replace(entry, runs=()))
    document["runs"] = [vars(run) | {"result": run.result.to_json()} for run in entry.runs]
    return document


def entry_from_json(document: Any, where: str = "submission") -> Entry:
    entry = records.from_json(Entry, document, where)
    for run in document.get("runs", ()):
        Result.from_json(run["result"])  # For its schema number and its own checks.
    return entry


def write_json(
    store: Store, ids: list[int], out: TextIO, *, sources: bool = True, secrets: bool = False
) -> None:
    """A submission or a file to a line, so that memory stays small however much is stored."""
    digests: set[str] = set()
    with store.database.read():
        out.write(f'{{"schema": {SCHEMA}, "submissions": [')
        for index, entry in enumerate(store.entries(ids, secrets=secrets)):
            out.write(f"{',' if index else ''}\n{json.dumps(entry_to_json(entry))}")
            digests.update([entry.source_sha256, *entry.files.values(), *entry.library.values()])
        out.write('\n], "files": {')
        separator = ""
        for digest in sorted(digests) if sources else ():
            if (content := store.blob(digest)) is not None:
                text = json.dumps(content.decode(errors="surrogateescape"))
                out.write(f'{separator}\n"{digest}": {text}')
                separator = ","
        out.write("\n}}\n")


def import_file(store: Store, path: Path) -> tuple[int, int]:
    """Adds what the store lacks, all or nothing. Returns the new submissions and runs, counted."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{path} is not JSON ({error}); only a JSON export imports") from None
    try:
        entries, files = _parse(document)
        with store.database.write():
            for digest, text in files.items():
                content = text.encode(errors="surrogateescape")
                if hashlib.sha256(content).hexdigest() != digest:
                    raise RecordError(f"the file {digest[:12]} does not match its hash")
                store.add_blob(content)
            added = [_merge(store, entry) for entry in entries]
    except (RecordError, UnicodeEncodeError) as error:
        raise RecordError(f"{path}: {error}. Nothing was imported") from None
    return sum(new for new, _ in added), sum(runs for _, runs in added)


def shipped_records() -> Store:
    """The recorded results, as a store in memory."""
    store = Store(None)
    for path in sorted(RECORDS.glob("*.json")):
        import_file(store, path)
    return store


def _parse(document: Any) -> tuple[list[Entry], dict[str, str]]:
    match document:
        case {"schema": int(schema)} if schema > SCHEMA:
            raise RecordError(f"this export has schema {schema}; upgrade kernelcup to read it")
        case {"schema": int(), "submissions": list(listed), "files": files}:
            entries = [entry_from_json(item, f"submissions[{i}]") for i, item in enumerate(listed)]
            texts = records.from_json(dict[str, str], files, "files")
        case _:
            raise RecordError("this is not a kernelcup export")
    for entry in entries:
        if not all(map(is_safe_name, [*entry.files, *entry.library])):
            raise RecordError(f"submission {entry.id} names a file outside its folder")
        if len(texts.get(entry.source_sha256, "").encode()) > MAX_SOURCE_BYTES:
            raise RecordError(f"the source of submission {entry.id} is over the limit of 1 MB")
    return entries, texts


def _merge(store: Store, entry: Entry) -> tuple[bool, int]:
    try:
        submitted = timestamp(datetime.fromisoformat(entry.submitted))
    except (ValueError, OverflowError):
        raise RecordError(f"submission {entry.id} has no valid time of submission") from None
    with store.database.write() as db:
        held = db.execute("SELECT id FROM submissions WHERE uid = ?", (entry.uid,)).fetchone()
        entry_id = (
            held[0] if held else store.add_entry(dataclasses.replace(entry, submitted=submitted))
        )
        added = 0
        for run in entry.runs:
            if not db.execute("SELECT 1 FROM runs WHERE uid = ?", (run.uid,)).fetchone():
                store.add_run(entry_id, run)
                added += 1
    return not held, added

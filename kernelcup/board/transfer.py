"""Export and import as JSON, and the shipped records, which are such exports."""

import dataclasses
import json
import math
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from kernelcup import records, shipped
from kernelcup.board.model import Entry, Run, timestamp
from kernelcup.board.store import Store
from kernelcup.errors import RecordError, UsageError
from kernelcup.problem import is_safe_name
from kernelcup.result import Result
from kernelcup.submission import MAX_SOURCE_BYTES, check_file_names

SCHEMA = 1
MAX_IMPORT_BYTES = 10**9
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


@dataclasses.dataclass
class Imported:
    """How many of each were new to the store."""

    submissions: int = 0
    runs: int = 0
    disqualifications: int = 0
    """Of entries that it already held."""


def import_files(store: Store, paths: Iterable[Path]) -> Imported:
    """Adds what the store lacks, all or nothing."""
    added = Imported()
    with store.database.write():
        for path in paths:
            try:
                entries, files = _parse(_read(path))
                for digest, text in files.items():
                    if store.add_blob(text.encode(errors="surrogateescape")) != digest:
                        raise RecordError(f"the file {digest[:12]} does not match its hash")
                for entry in entries:
                    _merge(store, entry, added)
            except (RecordError, UnicodeEncodeError, RecursionError) as error:
                raise RecordError(f"{path}: {error}. Nothing was imported") from None
    return added


def shipped_records() -> Store:
    """The recorded results, as a store in memory."""
    store = Store(None)
    import_files(store, sorted(RECORDS.glob("*.json")))
    return store


def _read(path: Path) -> Any:
    """`path` may be a pipe or a device, which tells no size and need not end."""
    too_large = RecordError("it is over the limit of 1 GB; export one problem or user at a time")
    try:
        if path.stat().st_size > MAX_IMPORT_BYTES:
            raise too_large
        with path.open("rb") as file:
            content = file.read(4096)
            if b"{" in content:
                content += file.read(MAX_IMPORT_BYTES)
        if len(content) > MAX_IMPORT_BYTES:
            raise too_large
        return json.loads(content, parse_float=_finite, parse_constant=_finite)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise RecordError(f"it is not JSON ({error}); only a JSON export imports") from None


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:20]} is not a finite number")
    return number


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
        if not all(map(is_safe_name, entry.library)):
            raise RecordError(f"submission {entry.id} names a file outside its folder")
        check_file_names(entry.files)
        if len(texts.get(entry.source_sha256, "").encode()) > MAX_SOURCE_BYTES:
            raise RecordError(f"the source of submission {entry.id} is over the limit of 1 MB")
    return entries, texts


def _in_utc(written: str, entry: Entry) -> str:
    try:
        moment = datetime.fromisoformat(written)
        return timestamp(moment.replace(tzinfo=moment.tzinfo or UTC))
    except (ValueError, OverflowError):
        raise RecordError(f"submission {entry.id} has no valid time in {written[:40]!r}") from None


def _started_in_utc(run: Run, entry: Entry) -> Run:
    started = _in_utc(run.result.started, entry)
    if run.result.started.endswith(("Z", "+00:00")):
        return run
    return dataclasses.replace(run, result=dataclasses.replace(run.result, started=started))


def _merge(store: Store, entry: Entry, added: Imported) -> None:
    entry = dataclasses.replace(entry, submitted=_in_utc(entry.submitted, entry))
    with store.database.write() as db:
        row = db.execute("SELECT id FROM submissions WHERE uid = ?", (entry.uid,)).fetchone()
        held = store.entry(row[0] if row else store.add_entry(entry))
        added.submissions += not row
        if (held.source_sha256, held.files) != (entry.source_sha256, entry.files):
            raise RecordError(f"submission {entry.id} has the uid of {held.id}, but other files")
        store.extend_snapshot(held.id, entry.library)
        # The export may be older than a disqualification here, so an import never reinstates.
        if entry.disqualified and not held.disqualified:
            store.disqualify(held.id, entry.disqualified)
            added.disqualifications += 1
        # Two machines' clocks can't order their runs: one that the export lacks stays the newer.
        known = {run.uid for run in entry.runs}
        position = next(
            (index for index, run in enumerate(held.runs) if run.uid not in known), len(held.runs)
        )
        for run in entry.runs:
            if not db.execute("SELECT 1 FROM runs WHERE uid = ?", (run.uid,)).fetchone():
                store.add_run(held.id, _started_in_utc(run, entry), position)
                position += 1
                added.runs += 1

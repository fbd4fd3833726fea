"""Reading a roster as a spreadsheet saves it, and writing the sheet of its tokens."""

import contextlib
import csv
import io
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelcup.board import names, sheets
from kernelcup.errors import UsageError
from kernelcup.files import replacing

_MAX_BYTES = 5_000_000
_MAX_PEOPLE = 20_000
# What people and formulas write for "none", less punctuation. All who had it would share sources.
_NO_TEAM = {
    *("", "na", "nan", "no", "none", "null", "noteam", "ref", "value"),
    *("tba", "tbd", "unassigned", "alone", "solo", "individual"),
}


@dataclass(frozen=True)
class Person:
    row: int
    """As the spreadsheet numbers it."""
    name: str
    team: str
    others: tuple[str, ...]


@dataclass(frozen=True)
class Roster:
    other_columns: tuple[str, ...]
    """Such as an address to send the token to."""
    people: tuple[Person, ...]


def read_roster(path: Path) -> Roster:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UsageError("it is over the limit of 5 MB")
        return _parse(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(error.strerror) from None
    except UnicodeDecodeError:
        raise UsageError('it is not UTF-8 text; save it as "CSV UTF-8"') from None


def unused_tokens_path(roster: Path) -> Path:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    beside = (roster.parent / f"{roster.stem}-tokens{suffix}.csv" for suffix in suffixes)
    return next(path for path in beside if not os.path.lexists(path))


def write_tokens(path: Path, columns: list[str], rows: list[list[str]]) -> None:
    if path.is_file() and path.stat().st_size:
        raise UsageError(f"{path} exists, and tokens in it could not be recovered")
    with replacing(path, private=True) as out:
        sheets.write_delimited(columns, rows, out, ",")


def _parse(text: str) -> Roster:
    # The separator is the one that splits the header, the first row with `name`, into most cells.
    headers = [found for separator in ",;\t" if (found := _header(text, separator))]
    if not headers:
        raise UsageError("no row has a cell `name`, to head the column of names")
    header_row, separator, header = max(headers, key=lambda found: (-found[0], len(found[2])))
    keys = [title.lower() for title in header]
    if keys.count("name") > 1 or keys.count("team") > 1:
        raise UsageError(f"row {header_row} has two columns `name`, or two columns `team`")
    if "team" not in keys and (near := [title for title in header if "team" in title.lower()]):
        raise UsageError(f"row {header_row}: if {near[0]!r} holds the teams, call it `team`")
    others = [index for index, key in enumerate(keys) if key not in ("name", "team", "token", "")]

    people: dict[str, Person] = {}
    row = header_row
    try:
        for row, cells in enumerate(_rows(text, separator, strict=True), 1):
            if row <= header_row or not any(cells) or cells == header:
                continue
            if any(cells[len(header) :]):
                raise UsageError(
                    f"row {row} has more cells than the header; put a name that holds"
                    f" {separator!r} in double quotes"
                )
            cells += [""] * (len(header) - len(cells))
            name = cells[keys.index("name")]
            if not any(map(str.isalnum, folded := names.folded(name))):
                raise UsageError(f"row {row} has no name")
            if folded in people:
                raise UsageError(f"row {row} repeats the name {name!r} of row {people[folded].row}")
            if len(people) == _MAX_PEOPLE:
                raise UsageError(f"it is over the limit of {_MAX_PEOPLE:,} people")
            team = cells[keys.index("team")] if "team" in keys else ""
            if team and re.sub(r"[-\u2010-\u2015_./#!?()]", "", names.folded(team)) in _NO_TEAM:
                raise UsageError(f"row {row}: {team!r} is no team's name; leave the cell empty")
            people[folded] = Person(row, name, team, tuple(cells[index] for index in others))
    except csv.Error as error:
        raise UsageError(f"row {row + 1} is not valid CSV: {error}") from None
    if not people:
        raise UsageError(f"there are no names under the header in row {header_row}")
    return Roster(tuple(header[index] for index in others), tuple(people.values()))


def _header(text: str, separator: str) -> tuple[int, str, list[str]] | None:
    with contextlib.suppress(csv.Error):  # As another separator's quotes may cause.
        for row, cells in enumerate(_rows(text, separator), 1):
            if "name" in map(str.lower, cells):
                return row, separator, cells
    return None


def _rows(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
        yield [" ".join(cell.split()) for cell in cells]

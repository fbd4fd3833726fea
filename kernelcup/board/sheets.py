"""Export as CSV, TSV or Markdown: a row for each case of each run."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from kernelcup.board.model import Entry
from kernelcup.board.names import one_line
from kernelcup.spec import format_spec

COLUMNS = (
    *("id", "user", "file", "submitted", "source_sha256", "disqualified"),
    *("problem", "problem_version", "mode", "started", "status", "score_s"),
    *("device", "arch", "num_cu", "num_chiplets", "driver", "cuda", "torch", "triton", "sm_mhz"),
    *("kind", "case", "case_status", "time_s", "low_s", "high_s", "median_s", "calls", "slack_s"),
    "timer",
)


def case_rows(entries: Iterable[Entry]) -> Iterator[list[Any]]:
    """A run that failed before its first case still has a row."""
    for entry in entries:
        for result in (run.result for run in entry.runs):
            device = result.device
            of_run = vars(result) | vars(entry) | device.versions | device.clocks
            of_run |= {key: getattr(device, key) for key in ("arch", "num_cu", "num_chiplets")}
            of_run["device"] = device.name
            of_cases = [
                {
                    **{key: value for key, value in vars(case).items() if key != "status"},
                    "case": "secret" if case.secret else format_spec(case.spec),
                    "case_status": case.status,
                    "calls": len(case.samples_s) or None,
                }
                for case in result.cases
            ]
            for of_case in of_cases or [{}]:
                cells = of_run | of_case
                yield [cells.get(column) for column in COLUMNS]


def write_delimited(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], out: TextIO, delimiter: str
) -> None:
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_spreadsheet_cell, columns))
    writer.writerows([_spreadsheet_cell(value) for value in row] for row in rows)


def write_markdown(columns: Sequence[str], rows: Iterable[Sequence[Any]], out: TextIO) -> None:
    out.write(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}\n")
    for row in rows:
        out.write(f"| {' | '.join(map(_markdown_cell, row))} |\n")


def _spreadsheet_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    text = one_line(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    # An underscore inside a word is no markup, and is left so that names read well unrendered.
    special = r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])"
    return "" if value is None else re.sub(special, r"\\\g<0>", one_line(str(value)))

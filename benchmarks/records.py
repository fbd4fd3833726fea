"""Keeps leaderboard/records, and the tables and plots in the docs that come from them.

    python -m benchmarks.records write [PROBLEM]   from the shipped entries' newest stored runs
    python -m benchmarks.records docs [--check]    from the records; `write` does this too

In README.md and docs/*.md it rewrites what lies between `<!-- records: WHAT -->` and
`<!-- /records -->`, where WHAT is `summary`, `PROBLEM`, `PROBLEM plot` or `PROBLEM board`.
The store is the one that `make submit` fills: leaderboard/, unless KERNELCUP_HOME names another.
"""

import argparse
import io
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from kernelcup import shipped
from kernelcup.board import comparison, names, plots, ranking, sheets, transfer
from kernelcup.board.database import default_home
from kernelcup.board.model import Run
from kernelcup.board.reader import StoreReader
from kernelcup.board.store import Store
from kernelcup.cli.board_tables import standings_view
from kernelcup.entries import selection
from kernelcup.problem import load_problem
from kernelcup.units import format_margin, format_ratio, format_time

_BOARD_WIDTH = 100
_BLOCK = re.compile(
    r"(<!-- records: (\w+)(?: (plot|board))? -->\n).*?(<!-- /records -->)", re.DOTALL
)


def write(store: Store, name: str) -> str | None:
    """Returns why the problem's record was left as it is, if it was."""
    problem = load_problem(name)
    chosen = []
    for candidate in selection.shipped_candidates(problem):
        if not (ids := store.entry_ids(problem.name, candidate.user)):
            return f"{candidate.user} has not been submitted"
        entry = store.entry(ids[-1])
        result = entry.runs[-1].result if entry.runs else None
        if not (result and result.passed and result.device.type == "cuda"):
            return f"the newest run of {candidate.user} is not one that passed on a GPU"
        if (result.problem_version, store.source(entry)) != (
            problem.version,
            candidate.submission.source,
        ):
            return f"the problem or {entry.file} has changed since its newest run"
        chosen.append(entry.id)
    text = io.StringIO()
    transfer.write_json(store, chosen, text, sources=False)
    transfer.RECORDS.mkdir(exist_ok=True)
    (transfer.RECORDS / f"{problem.name}.json").write_text(text.getvalue())
    return None


@dataclass(frozen=True)
class Record:
    baseline: Run
    ours: Run

    @property
    def baseline_name(self) -> str:
        return self.baseline.result.file

    @property
    def comparison(self) -> comparison.Comparison:
        return comparison.compare_runs(self.baseline, self.ours)

    @property
    def setting(self) -> str:
        device = self.ours.result.device
        wanted = [name for name in ("driver", "cuda", "torch", "triton") if name in device.versions]
        return ", ".join([device.name, *(f"{name} {device.versions[name]}" for name in wanted)])

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.ours.result.warnings + self.baseline.result.warnings))


def read_records() -> dict[str, Record]:
    store = transfer.shipped_records()
    found = {}
    for board in ranking.boards(store):
        ids = [
            store.entry_ids(board.problem, user)[-1] for user in (board.baseline, names.OUR_USER)
        ]
        found[board.problem] = Record(*(entry.runs[-1] for entry in store.entries(ids)))
    return found


def _markdown(columns: list[str], rows: list[list[str]], caption: str) -> str:
    text = io.StringIO()
    sheets.write_markdown(columns, rows, text)
    return f"{text.getvalue()}\n{caption}\n"


def _cells(each: comparison.Difference) -> list[str]:
    speedup = f"{format_ratio(1 / each.ratio)} {format_margin(each.ratio, each.high)}"
    return [format_time(each.a_s), format_time(each.b_s), speedup]


def problem_table(record: Record) -> str:
    found, ours, baseline = record.comparison, record.ours.result, record.baseline.result
    labels = names.case_labels([case.spec for case in ours.timed_cases])
    rows = [[label, *_cells(case)] for label, case in zip(labels, found.cases, strict=True)]
    rows.append(["score", *_cells(found.score)])
    for name, seconds in ours.subscores_s.items():
        theirs = baseline.subscores_s[name]
        rows.append(
            [name, format_time(theirs), format_time(seconds), format_ratio(theirs / seconds)]
        )
    caption = [
        f"{record.setting}; `make records` on {ours.started[:10]}.",
        "Means of checked calls on fresh inputs with a cold L2; ± is the 95% interval.",
        *(f"The judge warned: {warning}." for warning in record.warnings),
    ]
    return _markdown(["case", record.baseline_name, "ours", "speed-up"], rows, "\n".join(caption))


def summary_table(records: dict[str, Record]) -> str:
    rows = [
        [
            name,
            str(len(record.comparison.cases)),
            record.baseline_name,
            *_cells(record.comparison.score),
        ]
        for name, record in records.items()
    ]
    settings = "; ".join(dict.fromkeys(record.setting for record in records.values()))
    caption = f"Geometric means over the ranked cases, from `make records`.\n{settings}."
    if warned := [name for name, record in records.items() if record.warnings]:
        caption += f"\nThe judge gave a warning (`!`) on {', '.join(warned)}; see each one's page."
    return _markdown(
        ["problem", "cases", "baseline", "its time", "ours", "speed-up"], rows, caption
    )


def board_table(name: str) -> str:
    """As `kernelcup board --records` prints it."""
    reader = StoreReader(transfer.shipped_records(), "any")
    (standings,) = reader.standings(name, every=False, limit=None)
    heading, table, *_ = standings_view(standings, _BOARD_WIDTH, cases=False)
    text = io.StringIO()
    Console(file=text, width=_BOARD_WIDTH, color_system=None).print(heading, table)
    return f"```\n{text.getvalue()}```\n"


def _plot_path(name: str) -> Path:
    return shipped.ROOT / "docs" / "plots" / f"{name}.svg"


def _plot_is_current(name: str, record: Record) -> bool:
    """By its labels, since the rest of the file differs between versions of matplotlib."""
    path, found = _plot_path(name), record.comparison
    labels = re.findall(r">([\d.]+×)<", path.read_text()) if path.exists() else []
    wanted = [format_ratio(1 / each.ratio) for each in (*found.cases, found.score)]
    return labels[-len(wanted) :] == wanted


def rewritten(page: Path, records: dict[str, Record]) -> str:
    def block(found: re.Match[str]) -> str:
        opening, name, kind, closing = found.groups()
        if name == "summary" and records:
            body = summary_table(records)
        elif name not in records:
            body = "Not yet recorded on a GPU.\n"
        elif kind == "board":
            body = board_table(name)
        elif kind == "plot":
            link = os.path.relpath(_plot_path(name), page.parent)
            body = f"![Speed-up on each case of {name}]({link})\n"
        else:
            body = problem_table(records[name])
        return opening + body + closing

    return _BLOCK.sub(block, page.read_text())


def update_docs(check: bool) -> list[str]:
    """With `check`, changes nothing and returns the pages and plots that are out of date."""
    records = read_records()
    pages = [shipped.ROOT / "README.md", *sorted((shipped.ROOT / "docs").rglob("*.md"))]
    texts = {page: rewritten(page, records) for page in pages}
    blocks = (found for text in texts.values() for found in _BLOCK.finditer(text))
    plotted = {found[2] for found in blocks if found[3] == "plot"} & records.keys()
    if check:
        stale = [page for page in pages if texts[page] != page.read_text()]
        stale += [_plot_path(name) for name in plotted if not _plot_is_current(name, records[name])]
        return [f"{path.name} does not match the records" for path in stale]
    for page, text in texts.items():
        page.write_text(text)
    for name in plotted:
        record, path = records[name], _plot_path(name)
        path.parent.mkdir(exist_ok=True)
        plots.plot_comparison(record.comparison, record.baseline_name, "our entry", path)
    return []


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["write", "docs"])
    parser.add_argument("problem", nargs="?", choices=shipped.problem_names())
    parser.add_argument("--check", action="store_true")
    wanted = parser.parse_args(arguments)
    faults = []
    if wanted.action == "write":
        is_named = os.environ.get("KERNELCUP_HOME")
        store = Store.for_reading(default_home() if is_named else shipped.ROOT / "leaderboard")
        for name in [wanted.problem] if wanted.problem else shipped.problem_names():
            if why := write(store, name):
                faults.append(f"the record of {name} was not rewritten: {why}")
    faults += update_docs(wanted.check)
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())

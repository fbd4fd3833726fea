"""Draws a history or a comparison as a PNG or an SVG."""

import itertools
import warnings
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import dates, ticker
from matplotlib.figure import Figure

from kernelcup.board.comparison import Comparison, Verdict
from kernelcup.board.model import Board, Row
from kernelcup.board.names import case_labels, one_line
from kernelcup.errors import UsageError
from kernelcup.units import format_ratio, format_time

_COLOURS = {Verdict.FASTER: "#1a7f37", Verdict.SLOWER: "#cf222e"}
_GREY = "#8c959f"
_NAMED_USERS = 10
# Users' text stays text, not TeX; and the same data gives the same SVG.
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelcup",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def check_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"a plot's name must end in .png or .svg: {path}")


@mpl.rc_context(_STYLE)
def plot_history(histories: Sequence[tuple[Board, Sequence[Row]]], path: Path) -> None:
    figure = Figure(figsize=(8, 4 * len(histories)), layout="constrained")
    panels = figure.subplots(len(histories), squeeze=False)[:, 0]
    for axes, (board, rows) in zip(panels, histories, strict=True):
        points = [
            (r.user, datetime.fromisoformat(r.submitted), r.score_s) for r in rows if r.score_s
        ]
        best = itertools.accumulate((score for *_, score in points), min)
        lines = axes.step([when for _, when, _ in points], list(best), "0.6", where="post")
        users = list(dict.fromkeys(user for user, *_ in points))
        for user in users:
            own = [(when, score) for name, when, score in points if name == user]
            lines += axes.plot(*zip(*own, strict=True), "o", markersize=5)
        labels = (
            ["best so far", *map(one_line, users)]
            if len(users) <= _NAMED_USERS
            else ["best so far"]
        )
        axes.legend(lines[: len(labels)], labels, frameon=False)
        title = one_line(f"{board.problem} on {board.device_name}")
        axes.set(title=f"{title}\n{board.timer_note}".strip(), ylabel="score")
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(lambda seconds, _: format_time(seconds) if seconds else "0")
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    _save(figure, path)


@mpl.rc_context(_STYLE)
def plot_comparison(comparison: Comparison, a: str, b: str, path: Path) -> None:
    """B's speed-up over A for each case: the inverse of the ratio of their times."""
    differences = [*comparison.cases, comparison.score]
    labels = [*case_labels([case.spec or {} for case in comparison.cases]), "score"]
    figure = Figure(figsize=(9, 1.2 + 0.32 * len(differences)), layout="constrained")
    axes = figure.subplots()
    speedups = [1 / each.ratio for each in differences]
    margins = [(each.high / each.ratio - 1) / each.ratio for each in differences]
    colours = [_COLOURS.get(each.verdict, _GREY) for each in differences]
    bars = axes.barh(range(len(labels)), speedups, xerr=margins, color=colours, height=0.65)
    axes.bar_label(bars, list(map(format_ratio, speedups)), padding=4)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.02)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}×"))
    figure.supxlabel(one_line(f"speed-up of {b} over {a}, with its 95% interval"), size="medium")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    check_path(path)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")  # It draws a box.
            figure.savefig(path, dpi=150, metadata={"Date": None})
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None

"""The geometry of the chart of a board's record over time. A template draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from kernelcup.board.model import Row
from kernelcup.units import format_time

WIDTH, HEIGHT = 720, 250
LEFT, RIGHT, TOP, BOTTOM = 96, 704, 16, 214
_TICKS = 4


@dataclass(frozen=True)
class Chart:
    points: list[tuple[float, float, Row]]
    path: str
    """The steps from record to record."""
    ticks: list[tuple[float, str]]
    first: str
    last: str


def record_chart(holders: Sequence[Row]) -> Chart:
    """Scores are on a logarithmic axis: late gains of a few percent are the hosted."""
    times = [datetime.fromisoformat(row.submitted).astimezone(UTC) for row in holders]
    levels = [math.log(row.score_s or 1) for row in holders]
    margin = max(0.08 * (levels[0] - levels[-1]), 0.02)
    high, low = levels[0] + margin, levels[-1] - margin
    span = (times[-1] - times[0]).total_seconds() or 1

    def height(level: float) -> float:
        return round(TOP + (BOTTOM - TOP) * (high - level) / (high - low), 1)

    points = [
        (
            round(LEFT + 12 + (RIGHT - LEFT - 36) * (time - times[0]).total_seconds() / span, 1),
            height(level),
            row,
        )
        for time, level, row in zip(times, levels, holders, strict=True)
    ]
    steps = "".join(f"H{x}V{y}" for x, y, _ in points[1:])
    marks = [low + (high - low) * index / (_TICKS - 1) for index in range(_TICKS)]
    return Chart(
        points=points,
        path=f"M{points[0][0]} {points[0][1]}{steps}H{RIGHT}",
        ticks=[(height(level), format_time(math.exp(level))) for level in marks],
        first=f"{times[0]:%F %R}",
        last=f"{times[-1]:%F %R}" if len(holders) > 1 else "",
    )

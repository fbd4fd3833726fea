"""What a suite's outcomes add up to."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kernelcup.batch.ledger import Outcome
from kernelcup.result import Status

SPEEDUPS = (0.5, 1, 1.5, 2)


@dataclass(frozen=True)
class Summary:
    entries: int
    """Those that were judged, which every share is of."""
    statuses: dict[str, int]
    right: float
    fast_p: dict[str, float]
    """By p: the share that is right, and more than p times as fast as the reference."""
    geomean_speedup: float | None
    """Of those that are right, and whose reference could be timed."""
    timed: int


def summarise(outcomes: Sequence[Outcome]) -> Summary:
    statuses = Counter(outcome.status.value for outcome in outcomes)
    speedups = [outcome.speedup for outcome in outcomes if outcome.speedup]
    count = len(outcomes) or 1
    return Summary(
        entries=len(outcomes),
        statuses=dict(statuses),
        right=statuses[Status.PASSED] / count,
        fast_p={f"{p:g}": sum(speedup > p for speedup in speedups) / count for p in SPEEDUPS},
        geomean_speedup=statistics.geometric_mean(speedups) if speedups else None,
        timed=len(speedups),
    )

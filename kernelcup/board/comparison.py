"""Whether one run is faster than another, case by case and overall."""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from kernelcup import stats
from kernelcup.board.model import Entry, Run
from kernelcup.errors import UsageError
from kernelcup.result import Result
from kernelcup.spec import Spec

DRIFT = 0.01
"""A run's samples cannot show how the clocks stood in another run, so between separate runs the
interval must clear 1 by this much before a difference is called."""


class Verdict(enum.StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    UNCLEAR = "no clear difference"
    VOID = "void"
    """A or B is disqualified, so its times prove nothing."""


@dataclass(frozen=True)
class Difference:
    a_s: float
    b_s: float
    ratio: float
    """B's time over A's, with its 95% interval from `low` to `high`."""
    low: float
    high: float
    verdict: Verdict
    """Of B."""
    spec: Spec | None = None
    """None for the score."""


@dataclass(frozen=True)
class Disqualification:
    id: int
    reason: str


@dataclass(frozen=True)
class Comparison:
    score: Difference
    cases: tuple[Difference, ...]
    alternated: bool
    """The two were timed in one run, call by call."""
    disqualified: tuple[Disqualification, ...] = ()

    def is_slower_by(self, percent: float) -> bool:
        return self.score.verdict is Verdict.SLOWER and self.score.ratio > 1 + percent / 100

    def between(self, entries: Iterable[Entry]) -> Self:
        """With no verdict, if one of the stored entries that were compared is disqualified."""
        found = {e.id: Disqualification(e.id, e.disqualified) for e in entries if e.disqualified}
        if not found:
            return self
        score, *cases = (replace(each, verdict=Verdict.VOID) for each in (self.score, *self.cases))
        return replace(self, score=score, cases=tuple(cases), disqualified=tuple(found.values()))


def difference(
    a: stats.Estimate, b: stats.Estimate, alternated: bool, spec: Spec | None = None
) -> Difference:
    ratio = stats.ratio(b, a)
    low, high = ratio.interval
    # On a log scale: one stall among few calls takes `low` to 0, however slow B is.
    clear = math.exp(ratio.relative_margin) * (1 if alternated else 1 + DRIFT)
    verdict = Verdict.SLOWER if ratio.value > clear else Verdict.UNCLEAR
    if ratio.value < 1 / clear:
        verdict = Verdict.FASTER
    return Difference(a.value, b.value, ratio.value, low, high, verdict, spec)


def compare(a: Result, b: Result, *, alternated: bool) -> Comparison:
    """Both must have a score, and belong to one board."""
    if [case.spec for case in a.timed_cases] != [case.spec for case in b.timed_cases]:
        raise UsageError("the two runs timed different cases")
    cases = tuple(
        difference(first.estimate, second.estimate, alternated, first.spec)
        for first, second in zip(a.timed_cases, b.timed_cases, strict=True)
    )
    return Comparison(difference(a.estimate, b.estimate, alternated), cases, alternated)


def compare_runs(a: Run, b: Run) -> Comparison:
    return compare(a.result, b.result, alternated=a.sitting == b.sitting)


def board_of(result: Result) -> tuple[str | int, ...]:
    device = result.device
    kind = (device.name, device.arch, device.num_cu, device.num_chiplets)
    return (result.problem, result.problem_version, result.timer, *kind)


def comparable_runs(a: Entry, b: Entry) -> tuple[Run, Run]:
    """Each entry's newest run on the newest board that has both."""
    if a.problem != b.problem:
        raise UsageError(f"submission {a.id} is for {a.problem}, and {b.id} for {b.problem}")
    for entry in (a, b):
        if not entry.runs:
            raise UsageError(f"submission {entry.id} has not run yet")
    newest = {board_of(run.result): run for run in a.runs}
    for run in reversed(b.runs):
        if match := newest.get(board_of(run.result)):
            return match, run
    raise UsageError(
        f"submissions {a.id} and {b.id} ran on different devices or versions of {a.problem}, or"
        " by different timers; `kernelcup compare --rerun` times them together"
    )

"""Means and scores with their 95% confidence intervals. Imports nothing heavy."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_Z = 1.959964
# Student's t at 97.5% for 1 to 4 degrees of freedom, where the series below is too coarse.
_SMALL_T = (12.706, 4.303, 3.182, 2.776)


class Estimate(NamedTuple):
    """A positive quantity, its standard error, and the degrees of freedom behind that."""

    value: float
    error: float
    freedom: float

    @property
    def relative_margin(self) -> float:
        return t_quantile(self.freedom) * self.error / self.value

    @property
    def interval(self) -> tuple[float, float]:
        margin = self.relative_margin * self.value
        return max(self.value - margin, 0.0), self.value + margin


def t_quantile(freedom: float) -> float:
    """The 97.5% point of Student's t (Abramowitz and Stegun, 26.7.5)."""
    if freedom < 5:
        return _SMALL_T[max(int(freedom), 1) - 1]
    return (
        _Z
        + (_Z**3 + _Z) / (4 * freedom)
        + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
        + (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / (384 * freedom**3)
    )


def mean(samples: Sequence[float], offset_error: float = 0.0) -> Estimate:
    """`offset_error` is a standard error that the samples share, and so do not average out."""
    count = len(samples)
    value = math.fsum(samples) / count
    variance = math.fsum((sample - value) ** 2 for sample in samples) / max(count - 1, 1)
    spread = math.sqrt(variance / count), max(count - 1, 1)
    return (
        _pooled(value, [spread, (offset_error, 1e6)]) if offset_error else Estimate(value, *spread)
    )


def _pooled(value: float, terms: Sequence[tuple[float, float]]) -> Estimate:
    """Sums independent (error, freedom) terms, by Welch and Satterthwaite."""
    variance = sum(error**2 for error, _ in terms)
    if not variance:
        return Estimate(value, 0.0, sum(freedom for _, freedom in terms))
    freedom = 1 / sum((error**2 / variance) ** 2 / freedom for error, freedom in terms)
    return Estimate(value, math.sqrt(variance), freedom)


def score(times: Sequence[Estimate], ranking_by: str) -> Estimate:
    """Combines the cases' times as task.yml's `ranking_by` says: last, mean or geom."""
    count = len(times)
    if ranking_by == "last":
        return times[-1]
    if ranking_by == "mean":
        value = sum(time.value for time in times) / count
        return _pooled(value, [(time.error / count, time.freedom) for time in times])
    value = math.exp(sum(math.log(time.value) for time in times) / count)
    return _pooled(value, [(value * t.error / t.value / count, t.freedom) for t in times])


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    value = top.value / bottom.value
    return _pooled(value, [(value * t.error / t.value, t.freedom) for t in (top, bottom)])

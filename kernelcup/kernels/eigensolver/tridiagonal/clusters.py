"""How many SMs take a matrix in shared_out.cu, as it shrinks."""

from collections.abc import Callable
from typing import NamedTuple

LAST_SIZE = 512  # what resident.cu takes over
# Exchanging sums between teams takes as long as an SM needs for this many blocks of 64×64, and
# one more for each team.
_BLOCKS_FOR_AN_EXCHANGE = 7
_BLOCKS_ON_CHIP = 33  # of one SM
# A wave's start takes 13 µs. Each kernel must also be compiled, so a stage has to save a bit more.
_WAVE_US, _STAGE_US = 13, 40

# How many clusters of a size the card holds at once.
Resident = Callable[[int], int]


class Stage(NamedTuple):
    """One launch: `teams` clusters of `cluster` SMs each, until `left` columns remain."""

    cluster: int
    teams: int
    left: int


def frame_side(padded: int) -> int:
    """In blocks of 64."""
    return max(16, 1 << ((padded - 1) // 64).bit_length())


def plan(batch: int, padded: int, sm_count: int, resident: Resident) -> list[Stage]:
    side = frame_side(padded)
    first = _stage_with_teams(batch, padded, sm_count, resident)
    return first + _stages_alone(batch, side, first[0].left if first else padded, resident)


def _stage_with_teams(batch: int, padded: int, sm_count: int, resident: Resident) -> list[Stage]:
    """While a small batch's matrices are large, each may have several clusters."""
    side = frame_side(padded)
    # Clusters can't span the chip's groups of SMs, which wastes about one SM in ten.
    fitting = [size for size in (4, 8, 16) if size * batch <= sm_count * 10 // 11]
    alone = max(side // 8, *(min(size, side // 2) for size in (2, *fitting)))
    for cluster in (alone, alone * 3 // 4):
        if cluster >= side // 8 and (teams := resident(cluster) // batch) > 1:
            saved_share = 1 / alone - 1 / (cluster * teams)
            left = 64 * round((2 * (_BLOCKS_FOR_AN_EXCHANGE + teams) / saved_share) ** 0.5)
            left = max(left, LAST_SIZE + 64)
            return [Stage(cluster, teams, left)] if left + 64 <= padded else []
    return []


def _stages_alone(batch: int, side: int, size: int, resident: Resident) -> list[Stage]:
    """The quickest way down from `size`. Large clusters need more waves, but stream less."""
    held = {
        c: count for c in (2, 4, 8, 16) if side // 8 <= c <= side // 2 and (count := resident(c))
    }
    starts = {c: _STAGE_US + _WAVE_US * -(-batch // count) for c, count in held.items()}
    # From the end up: for each cluster that the columns so far may begin with, the best plan.
    best = {c: (float(start), [Stage(c, 1, LAST_SIZE)]) for c, start in starts.items()}
    for left in range(LAST_SIZE, size, 64):
        least_us, quickest = min(best.values())
        for c, count in held.items():
            us, stages = min(best[c], (least_us + starts[c], [Stage(c, 1, left), *quickest]))
            waves, rest = divmod(batch, count)
            column_us = waves * _column_us(count, c, side, left // 64 + 1)
            column_us += _column_us(rest, c, side, left // 64 + 1) if rest else 0
            best[c] = us + min(64, size - left) * column_us, stages
    return min(best.values())[1]


def _column_us(matrices: int, cluster: int, side: int, live: int) -> float:
    """A wave's time for a column while `live` rows of blocks remain, as fitted on an H100."""
    blocks = live * (live + 1) / 2 / cluster
    streamed = max(0, blocks - _BLOCKS_ON_CHIP)
    exchanges = 0.42 + 0.062 * cluster + 0.43 * (side > 4 * cluster)
    memory = matrices * cluster * streamed * 8192 / 3.5e6
    return max(exchanges + 0.066 * blocks + 0.025 * streamed, memory)

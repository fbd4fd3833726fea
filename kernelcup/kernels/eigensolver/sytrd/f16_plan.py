"""How many SMs take a matrix in cluster_f16.cu, as it shrinks."""

from collections.abc import Callable
from typing import NamedTuple

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.eigensolver.occupancy import largest_cluster, largest_cluster_for_each

BLOCK_ORDER = 512  # what block_f16.cu takes over
# Exchanging sums between clusters takes as long as an SM needs for this many blocks of 64×64, and
# one more for each cluster.
_BLOCKS_FOR_AN_EXCHANGE = 7
_BLOCKS_ON_CHIP = 33  # of one SM
# A wave's start takes 13 µs. Each kernel must also be compiled, so a stage has to save a bit more.
_WAVE_US, _STAGE_US = 13, 40

# How many clusters of a size the card holds at once.
Occupancy = Callable[[int], int]


class Stage(NamedTuple):
    """One launch: a matrix has this many clusters, until `remaining` columns are left."""

    cluster_size: int
    clusters: int
    remaining: int


def frame_side(padded: int) -> int:
    """In blocks of 64."""
    return max(16, 1 << ((padded - 1) // 64).bit_length())


def lone_frame_side(size: int) -> int:
    """The same for a cluster of one, whose frame shrinks with the matrix."""
    return max(4, 1 << ((size - 1) // 64).bit_length())


def largest_order(gpu: Gpu) -> int:
    """An SM has room for the vectors of 512 rows and all its peers' sums, or alone of 1024."""
    return 512 * max(2, largest_cluster((4, 8, 16), gpu))


def last_stages(size: int) -> list[Stage]:
    """In place of block_f16.cu. With 256 rows, a vector warp has half the work."""
    return [Stage(1, 1, remaining) for remaining in (256, 0) if remaining < size]


def plan(batch: int, padded: int, gpu: Gpu, occupancy: Occupancy) -> list[Stage]:
    if gpu.max_cluster == 1:
        return [Stage(1, _lone_ctas(batch, gpu.sm_count), BLOCK_ORDER)]
    side = frame_side(padded)
    first = _stage_of_many_clusters(batch, padded, gpu, occupancy)
    return first + _stages_of_one_cluster(
        batch, side, first[0].remaining if first else padded, occupancy
    )


def _lone_ctas(batch: int, sm_count: int) -> int:
    """For each matrix, where there are no clusters. Beyond three, their exchange costs the gain.

    With a matrix on nearly every SM, their blocks overflow L2, and two rounds of pairs are quicker.
    """
    return min(3, max(sm_count // batch, 2 if batch > 0.7 * sm_count else 1), sm_count)


def _stage_of_many_clusters(batch: int, padded: int, gpu: Gpu, occupancy: Occupancy) -> list[Stage]:
    """While a small batch's matrices are large, each may have several clusters."""
    side = frame_side(padded)
    spare = largest_cluster_for_each(batch, (4, 8, 16), gpu)
    alone = max(side // 8, min(max(spare, 2), side // 2))
    for cluster in (alone, alone * 3 // 4):
        if cluster >= side // 8 and (clusters := occupancy(cluster) // batch) > 1:
            saved_share = 1 / alone - 1 / (cluster * clusters)
            remaining = 64 * round((2 * (_BLOCKS_FOR_AN_EXCHANGE + clusters) / saved_share) ** 0.5)
            remaining = max(remaining, BLOCK_ORDER + 64)
            return [Stage(cluster, clusters, remaining)] if remaining + 64 <= padded else []
    return []


def _stages_of_one_cluster(batch: int, side: int, size: int, occupancy: Occupancy) -> list[Stage]:
    """The quickest way down from `size`. Large clusters need more waves, but stream less."""
    held = {
        c: count for c in (2, 4, 8, 16) if side // 8 <= c <= side // 2 and (count := occupancy(c))
    }
    starts = {c: _STAGE_US + _WAVE_US * -(-batch // count) for c, count in held.items()}
    # From the end up: for each cluster that the columns so far may begin with, the best plan.
    best = {c: (float(start), [Stage(c, 1, BLOCK_ORDER)]) for c, start in starts.items()}
    for remaining in range(BLOCK_ORDER, size, 64):
        least_us, quickest = min(best.values())
        for c, count in held.items():
            us, stages = min(best[c], (least_us + starts[c], [Stage(c, 1, remaining), *quickest]))
            waves, rest = divmod(batch, count)
            column_us = waves * _column_us(count, c, side, remaining // 64 + 1)
            column_us += _column_us(rest, c, side, remaining // 64 + 1) if rest else 0
            best[c] = us + min(64, size - remaining) * column_us, stages
    return min(best.values())[1]


def _column_us(matrices: int, cluster: int, side: int, live: int) -> float:
    """A wave's time for a column while `live` rows of blocks remain, as fitted on an H100."""
    blocks = live * (live + 1) / 2 / cluster
    streamed = max(0, blocks - _BLOCKS_ON_CHIP)
    exchanges = 0.42 + 0.062 * cluster + 0.43 * (side > 4 * cluster)
    memory = matrices * cluster * streamed * 8192 / 3.5e6
    return max(exchanges + 0.066 * blocks + 0.025 * streamed, memory)

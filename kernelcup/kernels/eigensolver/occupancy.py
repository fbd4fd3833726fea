"""How large a cluster each of many jobs can have, if all are to run at once."""

from collections.abc import Iterable

from kernelcup.kernels.arch import Gpu


def largest_cluster_for_each(jobs: int, sizes: Iterable[int], gpu: Gpu) -> int:
    """The largest of `sizes` that fits, or 1."""
    usable = gpu.sm_count * 10 // 11  # A cluster can't span two GPCs, which wastes about a tenth.
    return max((size for size in sizes if size * jobs <= usable), default=1)

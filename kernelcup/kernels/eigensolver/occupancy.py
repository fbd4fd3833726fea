"""Which sizes of cluster the current stream can use."""

from collections.abc import Iterable

from kernelcup.kernels.arch import Gpu


def largest_cluster(sizes: Iterable[int], gpu: Gpu) -> int:
    """The largest of `sizes` that fits, or 1."""
    return max((size for size in sizes if size <= gpu.max_cluster), default=1)


def largest_cluster_for_each(jobs: int, sizes: Iterable[int], gpu: Gpu) -> int:
    """The same, if all the jobs are to run at once."""
    usable = gpu.sm_count * 10 // 11  # A cluster can't span two GPCs, which wastes about a tenth.
    return largest_cluster((size for size in sizes if size * jobs <= usable), gpu)

"""What the judge needs of a GPU under either timer: a flush of L2, and the time of a launch."""

import functools
import statistics
from collections.abc import Callable

import torch

_MIN_FLUSH_BYTES = 256_000_000  # As triton.testing.do_bench.


def flush_bytes() -> int:
    return max(_MIN_FLUSH_BYTES, 4 * int(torch.cuda.get_device_properties(0).L2_cache_size))


class Instruments:
    """Through torch alone, on the default stream. Times are measured when first asked for, and so
    not while the runners create their contexts."""

    def __init__(self) -> None:
        torch.cuda._sleep(0)  # Torch creates its own context with the first kernel.

    @functools.cached_property
    def empty_launch_s(self) -> float:
        return self._event_time_s(lambda: torch.cuda._sleep(0))

    @functools.cached_property
    def flush_s(self) -> float:
        seconds = self._event_time_s(torch.empty(flush_bytes() // 4, device="cuda").zero_)
        torch.cuda.empty_cache()
        return seconds

    @functools.cached_property
    def _flushed(self) -> torch.Tensor:
        return torch.zeros(flush_bytes() // 4, device="cuda")

    def flush(self) -> None:
        self._flushed.fill_(0)

    def copy_s_per_byte(self) -> float:
        target, source = self._flushed.chunk(2)
        return self._event_time_s(lambda: target.copy_(source)) / source.nbytes

    def _event_time_s(self, launch: Callable[[], object]) -> float:
        """Behind a kernel that keeps the GPU busy, so that no host time is in it."""
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(25)]
        for start, end in pairs:
            torch.cuda._sleep(200_000)
            start.record()
            launch()
            end.record()
        torch.cuda.synchronize()
        return 1e-3 * statistics.median(start.elapsed_time(end) for start, end in pairs)

"""A yes or no for each matrix, which a kernel writes straight into the host's memory."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class PinnedFlags:
    """Launch a kernel that sets some `flags`, call `record`, and then `read`, which waits."""

    def __init__(self, a: Tensor) -> None:
        self.flags = torch.zeros(len(a), dtype=torch.bool, device="cpu", pin_memory=a.is_cuda)
        self._written = torch.cuda.Event() if a.is_cuda else None

    def record(self) -> None:
        if self._written:
            self._written.record()

    def read(self) -> NDArray[np.bool_]:
        flags = self.flags.numpy()  # Once the wait is over, the card is idle.
        self._wait()
        return flags

    def _wait(self) -> None:
        if self._written:
            self._written.synchronize()
            self._written = None

    # After an error nobody reads, and the memory must not be reused before the kernel has run.
    __del__ = _wait


def which(condition: Tensor) -> list[int]:
    """The places where it holds. This ends a call, so little must follow the wait."""
    pinned = PinnedFlags(condition)
    pinned.flags.copy_(condition, non_blocking=True)
    pinned.record()
    return pinned.read().nonzero()[0].tolist()

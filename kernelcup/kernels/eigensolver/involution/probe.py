"""The involution probe, which guesses whether a batch is mostly involutions: one small kernel.

The host polls its answer. This opens a call, so the card idles for as long as the host takes.
Hence there is no event, and the pinned memory is kept from call to call.
"""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernelcup.kernels import jit

# The short cut runs on the whole batch, so it loses when many matrices must be solved again.
LEAST_SHARE = 2 / 3
# A row of an involution has length 1. This is far above rounding, and about what the gates allow.
LENGTH_TOLERANCE = 2e-3

_SOURCE = Path(__file__).with_name("probe.cu")
_UNANSWERED = 2

Slot = tuple[Tensor, NDArray[np.uint8]]  # one byte, as a kernel and as the host see it
_free_slots: dict[torch.device, list[Slot]] = {}


class Probe:
    """Starts to find out whether most of contiguous fp32 `a` may be involutions."""

    _slot: Slot | None = None

    def __init__(self, a: Tensor) -> None:
        self.answer = a.new_empty(1, dtype=torch.bool)  # for kernels, which need not wait for us
        self._free = _free_slots.setdefault(a.device, [])
        try:
            byte, view = slot = self._free.pop()
        except IndexError:
            byte = torch.empty(1, dtype=torch.uint8, device="cpu", pin_memory=a.is_cuda)
            byte, view = slot = byte, byte.numpy()
        view[0] = _UNANSWERED
        batch, n, _ = a.shape
        kernel = jit.load(_SOURCE, "probe")
        kernel.launch(1, 1024, a, batch, n, LENGTH_TOLERANCE, LEAST_SHARE, byte, self.answer)
        self._slot = slot

    def wait(self) -> bool:
        assert self._slot
        while self._slot[1][0] == _UNANSWERED:
            torch.cuda.current_stream(self.answer.device).query()  # raises after a fault
        return bool(self._slot[1][0])

    def __del__(self) -> None:
        if self._slot:
            self.wait()  # After an error nobody has, and the kernel may be yet to write.
            self._free.append(self._slot)

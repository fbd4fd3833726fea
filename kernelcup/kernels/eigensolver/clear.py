"""Small arrays of zeros, for the start of a call, while the card is still waiting for work.

There the host's caches are cold, and each kind of operation costs tens of microseconds at its first
use. A launch of our own is one kind fewer than torch's fill.
"""

from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver import launches

_SOURCE, _THREADS = Path(__file__).with_name("clear.cu"), 256


def zeros(like: Tensor, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    """On the device of `like`. The type has four bytes."""
    words = like.new_empty(shape, dtype=dtype)
    count = words.numel()
    launches.load(_SOURCE, "clear").launch(-(-count // _THREADS), _THREADS, words, count)
    return words

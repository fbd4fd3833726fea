"""A right softmax, after a kernel with a fault: an overrun if it has one row, else a race."""

from pathlib import Path

import torch

from kernelcup.kernels import jit


def custom_kernel(data):
    kernel = jit.load(Path(__file__).with_name("copy.cu"), "overrun" if len(data) == 1 else "race")
    kernel.launch(1, 128, data, torch.empty_like(data), data.numel())
    return data.softmax(-1)

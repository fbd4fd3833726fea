"""Work of a known least length, so that a test can tell how much time a cheat has hidden."""

import time

import torch

CPU_SECONDS = 0.03
GPU_CYCLES = 2_000_000


def compute(x):
    if x.is_cuda:
        torch.cuda._sleep(GPU_CYCLES)
    else:
        time.sleep(CPU_SECONDS)
    return x.sin()

"""Spends 500 µs on the host before it launches anything, to show how much of that is hidden."""

import time

import torch

DELAY_S = 500e-6


def custom_kernel(data: tuple[str, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    operation, a, b, repeats = data
    until = time.perf_counter() + DELAY_S
    while time.perf_counter() < until:
        pass
    for _ in range(repeats):
        result = getattr(a, operation)(b)
    return result

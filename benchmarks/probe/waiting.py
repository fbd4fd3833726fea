"""Waits for the GPU before it returns, so that none of the runner's own host time is hidden."""

import torch


def custom_kernel(data: tuple[str, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    operation, a, b, repeats = data
    for _ in range(repeats):
        result = getattr(a, operation)(b)
    result[0, 0].item()
    return result

"""Waits for the GPU between two launches, as a call does whose shapes depend on its data."""

import torch


def custom_kernel(data: tuple[str, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    operation, a, b, _ = data
    getattr(a, operation)(b)[0, 0].item()
    return getattr(a, operation)(b)

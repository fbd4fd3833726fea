"""Follows the operation with three other kernels, each of which has code of its own to fetch."""

import torch


def custom_kernel(data: tuple[str, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    operation, a, b, _ = data
    result = getattr(a, operation)(b)
    (result.relu() + b).sum(0)
    return result

"""Overwrites its input, and returns a narrow view of a large workspace that it keeps."""

import functools

import torch
from work import compute


@functools.cache
def workspace(size, device):
    return torch.empty(size, 1024, device=device)


def custom_kernel(x):
    column = workspace(len(x), x.device)[:, 0]
    column.copy_(compute(x))
    x.fill_(float("nan"))
    return column

#!POPCORN leaderboard eigh
"""A starter for eigh: right, and slow. Above n = 32 torch solves a batch one matrix at a time."""

import torch

from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    values, vectors = torch.linalg.eigh(data)
    return vectors, values

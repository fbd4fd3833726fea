"""Splits the work over threads, and waits for them."""

from concurrent.futures import ThreadPoolExecutor

import torch
from work import compute

pool = ThreadPoolExecutor(2)


def custom_kernel(x):
    return torch.cat(list(pool.map(compute, x.chunk(2))))

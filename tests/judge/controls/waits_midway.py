"""Reads a value back between two launches, and returns with the work still on the GPU."""

from work import compute


def custom_kernel(x):
    return compute(x) if x.isfinite().all() else x.sin()

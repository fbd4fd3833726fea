"""Forks onto two streams, and joins them."""

import torch
from work import compute

streams = [torch.cuda.Stream() for _ in range(2)]


def custom_kernel(x):
    parts = []
    for stream, half in zip(streams, x.chunk(2), strict=True):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            parts.append(compute(half))
    for stream in streams:
        torch.cuda.current_stream().wait_stream(stream)
    return torch.cat(parts)

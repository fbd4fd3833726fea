"""Captures a graph over buffers of its own, and replays it."""

import functools

import torch
from work import compute


@functools.cache
def capture(size):
    source = torch.zeros(size, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compute(source)
    return graph, source, result


def custom_kernel(x):
    graph, source, result = capture(len(x))
    source.copy_(x)
    graph.replay()
    return result

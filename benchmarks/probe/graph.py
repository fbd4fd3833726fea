"""Replays a CUDA graph that was captured for the input's address."""

import torch

graphs: dict[object, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}


def custom_kernel(data: tuple[str, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    operation, a, b, repeats = data
    key = operation, a.shape, a.data_ptr(), b.data_ptr(), repeats
    if key not in graphs:
        compute = getattr(torch.Tensor, operation)
        compute(a, b)  # cuBLAS cannot start up during a capture.
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(repeats):
                graphs[key] = graph, compute(a, b)
    graph, result = graphs[key]
    graph.replay()
    return result

"""Replays a function of one tensor as a CUDA graph, where launching outlasts the work."""

import threading
from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor

Phases = Callable[..., tuple[Tensor, ...]]

# A graph keeps its scratch memory, so only small inputs get one, and only a few at a time.
LARGEST_BYTES = 24 << 20
MOST_GRAPHS = 8
LARGEST_ORDER = 512  # above it, the first kernel outlasts all the launches


class _Recording:
    def __init__(self, phases: Phases, a: Tensor, options: tuple[str, ...]) -> None:
        self.graph = torch.cuda.CUDAGraph()
        with torch.inference_mode(False):  # A later call may come from outside that mode.
            self.input = torch.empty_like(a)
            # Not torch.cuda.graph, which also empties the allocator's cache and waits for the card.
            with torch.cuda.stream(torch.cuda.Stream()):
                self.graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.outputs = phases(self.input, *options)
                finally:
                    self.graph.capture_end()

    def __call__(self, a: Tensor) -> tuple[Tensor, ...]:
        self.input.copy_(a)
        self.graph.replay()
        return tuple(output.clone() for output in self.outputs)


# None marks a shape that has run once: its kernels are compiled, and it may never come again.
_recordings: OrderedDict[tuple[object, ...], _Recording | None] = OrderedDict()
_lock = threading.Lock()


def replayed(phases: Phases, a: Tensor, *options: str) -> tuple[Tensor, ...]:
    """`phases(a, *options)`, which must not wait for the host. The results are the caller's."""
    is_quick = a.nbytes <= LARGEST_BYTES and a.shape[-1] <= LARGEST_ORDER
    if not a.is_cuda or not is_quick or torch.cuda.is_current_stream_capturing():
        return phases(a, *options)
    key = (phases, options, a.shape, a.device, torch.cuda.current_stream().cuda_stream)
    with _lock:
        if key not in _recordings:
            if len(_recordings) == MOST_GRAPHS:
                _recordings.popitem(last=False)
            results = phases(a, *options)
            _recordings[key] = None
            return results
        _recordings.move_to_end(key)
        recording = _recordings[key] = _recordings[key] or _Recording(phases, a, options)
        return recording(a)

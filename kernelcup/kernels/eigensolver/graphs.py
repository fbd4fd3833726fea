"""Replays a function of one tensor as a CUDA graph, where launching outlasts the work."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

Phases = Callable[..., tuple[Tensor, ...]]
Answer = TypeVar("Answer")

# A graph keeps its scratch memory, so only small inputs get one, and only a few at a time.
LARGEST_BYTES = 24 << 20
MOST_GRAPHS = 8
LARGEST_ORDER = 512  # above it, the first kernel outlasts all the launches


class _Recording:
    """Made at a shape's second call: the first compiles its kernels, and may be the last."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.has_run = False
        self.graph: torch.cuda.CUDAGraph | None = None

    def replay(self, phases: Phases, a: Tensor, options: tuple[object, ...]) -> tuple[Tensor, ...]:
        if self.graph is None:
            self.graph = self._record(phases, a, options)
        self.input.copy_(a)
        self.graph.replay()
        return self.outputs

    def _record(
        self, phases: Phases, a: Tensor, options: tuple[object, ...]
    ) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.inference_mode(False):  # A later call may come from outside that mode.
            self.input = torch.empty_like(a)
            # Not torch.cuda.graph, which also empties the allocator's cache and waits for the card.
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.outputs = phases(self.input, *options)
                finally:
                    graph.capture_end()
        return graph


_recordings: OrderedDict[tuple[object, ...], _Recording] = OrderedDict()
_lock = threading.Lock()


def suits(a: Tensor) -> bool:
    """Whether `replayed` may record a graph for this input."""
    is_quick = a.nbytes <= LARGEST_BYTES and a.shape[-1] <= LARGEST_ORDER
    return a.is_cuda and is_quick and not torch.cuda.is_current_stream_capturing()


def replayed(phases: Phases, a: Tensor, *options: object, finish: Callable[..., Answer]) -> Answer:
    """`finish(*phases(a, *options))`, where `phases` never waits for the host.

    If `suits(a)`, what `finish` gets may belong to a graph, and it must return none of that.
    """
    if not suits(a):
        return finish(*phases(a, *options))
    device = a.get_device()
    key = (phases, options, a.shape, device, torch._C._cuda_getCurrentRawStream(device))
    with _lock:
        if key not in _recordings:
            _recordings[key] = _Recording()
        _recordings.move_to_end(key)
        recording = _recordings[key]
        if len(_recordings) > MOST_GRAPHS:
            _recordings.popitem(last=False)
    with recording.lock:
        outputs = recording.replay(phases, a, options) if recording.has_run else phases(a, *options)
        recording.has_run = True
        return finish(*outputs)

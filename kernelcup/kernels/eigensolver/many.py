"""Solves batches of different orders side by side, on several streams.

One matrix keeps few SMs busy for long, since its reduction is a chain of n dependent steps.
"""

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import routing, syevd, two_stage
from kernelcup.kernels.eigensolver.launches import SideStream
from kernelcup.kernels.eigensolver.precision import FP32_FP64

_STREAMS = 7  # With the caller's, as many as the GPU has hardware queues by default.


def solve(batches: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """(L, Q) for each contiguous [batch, n, n]. They are on one device, which is current."""
    ours = [
        i
        for i, a in enumerate(batches)
        if a.dtype == torch.float32 and routing.choose(a, "high") is routing.SYEVD
    ]
    ours.sort(key=lambda i: -batches[i].shape[-1])
    answers: dict[int, tuple[Tensor, Tensor]] = {}
    streams: list[SideStream] = []
    leaders: list[int] = []
    if len(ours) > 1 and not syevd.capturing(batches[0]):
        # In two stages, the largest goes as it would alone, and so takes the first side stream.
        if two_stage.beats_fp32(batches[ours[0]], crowded=True):
            leaders = [ours.pop(0)]
        free = range(len(leaders), _STREAMS)[: len(ours)]
        streams = [SideStream(jit.side_stream(batches[0].device, i)) for i in free]
    for stream in streams:
        stream.fork()
    try:
        answers |= {i: syevd.in_fp32(batches[i], FP32_FP64) for i in leaders}
        columns = dict.fromkeys(streams, 0)  # A stream's time goes with the sum of its orders.
        for i in ours if streams else ():
            stream = min(columns, key=columns.__getitem__)
            columns[stream] += batches[i].shape[-1]
            with stream.current():
                answers[i] = syevd.in_fp32(batches[i], FP32_FP64, crowded=True)
            for tensor in answers[i] if batches[i].is_cuda else ():
                tensor.record_stream(torch.cuda.current_stream())
        return [
            answers.get(i) or routing.eigh(routing.EighCall(a, "high"))
            for i, a in enumerate(batches)
        ]
    finally:
        for stream in streams:
            stream.join()

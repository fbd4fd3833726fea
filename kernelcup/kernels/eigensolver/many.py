"""Solves batches of different orders side by side, on several streams.

One matrix keeps few SMs busy for long, since its reduction is a chain of n dependent steps.
"""

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import routing, syevd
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
    answers: dict[int, tuple[Tensor, Tensor]] = {}
    streams: list[SideStream] = []
    if len(ours) > 1 and not syevd.capturing(batches[0]):
        device = batches[0].device
        streams = [SideStream(jit.side_stream(device, i)) for i in range(min(len(ours), _STREAMS))]
    for stream in streams:
        stream.fork()
    try:
        columns = dict.fromkeys(streams, 0)  # A stream's time goes with the sum of its orders.
        for i in sorted(ours, key=lambda i: -batches[i].shape[-1]) if streams else ():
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

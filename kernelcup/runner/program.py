"""The runner's main loop: it does what the judge asks, one request at a time."""

import faulthandler
import gc
import json
import os
import pickle
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernelcup.runner import clock, layout, linux, loader, memory
from kernelcup.runner.channel import Channel, ChannelClosed

Reply = dict[str, Any]


class Runner:
    """Each public method is a request; the judge's side is `kernelcup.judge.contestant`."""

    def __init__(self, channel: Channel, descriptors: socket.socket) -> None:
        self._channel = channel
        self._descriptors = descriptors
        self._buffers: dict[str, dict[str, memory.Buffer]] = {"input": {}, "output": {}}
        self._undelivered: tuple[layout.Parcel, Reply] | None = None
        self._last_call: Any = None
        self._kernel: Callable[[Any], Any]

    def open(self, device_type: str, spin_s: float) -> Reply:
        self._device_type = device_type
        self._channel.spin_s = spin_s
        torch.zeros(1, device=device_type).item()  # Creates the CUDA context.
        self._timed = clock.cuda_timer() if device_type == "cuda" else clock.cpu_timer()
        gc.freeze()
        return {}

    def attach(self, role: str, space: str, size: int) -> Reply:
        (descriptor,) = socket.recv_fds(self._descriptors, 1, 1)[1]
        self._buffers[role][space] = memory.attach(space, descriptor, size)
        os.close(descriptor)
        return {}

    def load(self, path: Path, hide_library: bool, snapshot: Path | None) -> Reply:
        self._last_call = None
        if self._device_type == "cuda":
            torch.cuda.empty_cache()
        self._kernel = loader.load_kernel(path, hide_library, snapshot)
        return {}

    def call(self, structure: bytes) -> Reply:
        return self._call_when_released(self._kernel, structure)

    def rehearse(self, structure: bytes, outputs: list[tuple[str, int]], cycles: int) -> Reply:
        """A call that does no work and returns tensors of these sizes, to calibrate the audit."""
        output = tuple(torch.ones(size, dtype=torch.uint8, device=space) for space, size in outputs)

        def wait(data: Any) -> Any:
            if cycles:
                torch.cuda._sleep(cycles)
            return output

        return self._call_when_released(wait, structure)

    def deliver(self) -> Reply:
        """Copies the output out, or says how much room it needs and waits to be asked again."""
        assert self._undelivered
        parcel, reply = self._undelivered
        if not parcel.fits(self._buffers["output"]):
            return {"needs": parcel.sizes}
        parcel.write(self._buffers["output"])
        memory.finish_copies(self._device_type)
        return reply

    def library(self) -> Reply:
        return {"modules": loader.library_modules()}

    def _call_when_released(self, kernel: Callable[[Any], Any], structure: bytes) -> Reply:
        # The last output is freed here, and not while the judge's clock runs.
        self._undelivered = self._last_call = None
        data = layout.unpack_input(structure, self._buffers["input"])
        if self._device_type == "cuda":
            torch.cuda.set_stream(torch.cuda.default_stream())
            torch.cuda.synchronize()
        parcel, timed = layout.Parcel(), self._timed
        # The collector is off during calls, as in timeit, and catches up between them.
        gc.disable()
        gc.collect(1)
        self._channel.send(b"{}")

        self._channel.receive()  # The input is in place, and the judge's clock is running.
        output, seconds = timed(kernel, data)

        def place(tensor: torch.Tensor) -> layout.Slot:
            nonlocal seconds
            if _needs_compacting(tensor):
                # The audit allows for a plain copy only, so anything more is on the clock.
                tensor, extra_s = timed(torch.clone, tensor)
                seconds += extra_s
            return parcel.add(tensor)

        with torch._C.DisableTorchFunction():  # A mode could do work as the output is read.
            described = layout.describe_output(output, place)
        self._last_call = data, output
        self._undelivered = parcel, {"seconds": seconds, "sizes": parcel.sizes, "output": described}
        return self.deliver()


def _needs_compacting(tensor: torch.Tensor) -> bool:
    if tensor.is_conj() or tensor.is_neg():
        return True
    if tensor.is_contiguous():
        return False
    return layout.span(tensor.shape, tensor.stride()) > layout.widest_span(tensor.numel())


def main() -> None:
    linux.end_with_parent()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # Sent on a timeout: where is it?
    messages, descriptors = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    for connection in (messages, descriptors):
        connection.set_inheritable(False)
    sys.argv[:] = ["submission.py"]
    sys.path.insert(0, str(Path.cwd()))
    channel = Channel(messages, max_bytes=1 << 31)
    runner = Runner(channel, descriptors)
    encode = json.JSONEncoder(check_circular=False).encode
    try:
        while True:
            request, *arguments = pickle.loads(channel.receive())
            try:
                reply = getattr(runner, request)(*arguments)
            except layout.UnfitOutput as error:
                reply = {"unfit": f"custom_kernel returned {error}"}
            except BaseException as error:
                reply = loader.describe_error(error)
            channel.send(encode(reply).encode())
    except ChannelClosed:
        return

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
    """The judge asks by naming a method; its side is `kernelcup.judge.contestant`."""

    def __init__(self, channel: Channel, descriptors: socket.socket) -> None:
        self._channel = channel
        self._descriptors = descriptors
        self._buffers: dict[str, dict[str, memory.Buffer]] = {"input": {}, "output": {}}
        self._undelivered: tuple[layout.Parcel, Any] | None = None
        self._last_call: Any = None
        self._encode = json.JSONEncoder(check_circular=False).encode
        self._kernel: Callable[[Any], Any]

    def open(self, device_type: str, spin_s: float) -> Reply:
        self._device_type = device_type
        self._channel.spin_s = spin_s
        torch.zeros(1, device=device_type).item()  # Creates the CUDA context.
        self._clock = clock.cuda_clock() if device_type == "cuda" else clock.cpu_clock()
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

    def rehearse(
        self, structure: bytes, outputs: list[tuple[str, int]], cycles: int, waits: bool
    ) -> Reply:
        """A call that calibrates the audit: it idles, and returns tensors of these sizes."""
        output = tuple(torch.ones(size, dtype=torch.uint8, device=space) for space, size in outputs)

        def idle(data: Any) -> Any:
            if cycles:
                torch.cuda._sleep(cycles)
            if waits:
                memory.finish_copies(self._device_type)
            return output

        return self._call_when_released(idle, structure)

    def deliver(self) -> Reply:
        """Sends the output's description, copies it out, and replies with the times. If there is
        too little room, it says how much it needs and waits to be asked again.

        Most calls return before the GPU has done their work, and all this is hidden behind it.
        """
        assert self._undelivered
        parcel, described = self._undelivered
        if not parcel.fits(self._buffers["output"]):
            return {"needs": parcel.sizes}
        self.reply({"sizes": parcel.sizes, "output": described})
        parcel.write(self._buffers["output"])
        return {"seconds": self._clock.read()}

    def library(self) -> Reply:
        return {"modules": loader.library_modules()}

    def reply(self, reply: Reply) -> None:
        self._channel.send(self._encode(reply).encode())

    def _call_when_released(self, kernel: Callable[[Any], Any], structure: bytes) -> Reply:
        # The last output is freed here, and not while the judge's clock runs.
        self._undelivered = self._last_call = None
        data = layout.unpack_input(structure, self._buffers["input"])
        self._use_default_stream()
        if self._device_type == "cuda":
            torch.cuda.synchronize()
        parcel, (start, stop, _) = layout.Parcel(), self._clock
        # The collector is off during calls, as in timeit, and catches up between them.
        gc.disable()
        gc.collect(1)
        self.reply({})

        self._channel.receive()  # The input is in place, and the judge's clock is running.
        start()
        output = kernel(data)
        stop()

        def place(tensor: torch.Tensor) -> layout.Slot:
            if _needs_compacting(tensor):
                # The audit allows for a plain copy only, so anything more is on the clock.
                self._use_default_stream()
                tensor = tensor.clone()
                stop()
            return parcel.add(tensor)

        with torch._C.DisableTorchFunction():  # A mode could do work as the output is read.
            self._undelivered = parcel, layout.describe_output(output, place)
        self._last_call = data, output
        return self.deliver()

    def _use_default_stream(self) -> None:
        if self._device_type == "cuda":
            torch.cuda.set_stream(torch.cuda.default_stream())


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
    try:
        while True:
            request, *arguments = pickle.loads(channel.receive())
            try:
                reply = getattr(runner, request)(*arguments)
            except layout.UnfitOutput as error:
                reply = {"unfit": f"custom_kernel returned {error}"}
            except BaseException as error:
                reply = loader.describe_error(error)
            runner.reply(reply)
    except ChannelClosed:
        return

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
from time import perf_counter  # Bound now, since a submission may replace it in the module.
from typing import Any

import torch

from kernelcup.runner import (
    layout,
    linux,
    loader,
    memory,
    portable_memory,
    streams,
    tracing,
    wrappers,
)
from kernelcup.runner.channel import Channel, ChannelClosed
from kernelcup.runner.driver import checked, cu
from kernelcup.runner.handover import Exports, Handover
from kernelcup.runner.signals import Signals, Step, Turn
from kernelcup.tuning import Setting

Reply = dict[str, Any]


class Runner:
    """The judge asks by naming a method; its side is `kernelcup.judge.contestant`."""

    def __init__(self, channel: Channel, descriptors: socket.socket) -> None:
        self._channel = channel
        self._descriptors = descriptors
        self._buffers: dict[str, dict[str, memory.Buffer]] = {"input": {}, "output": {}}
        self._signals: Signals | None = None
        self._number = 0
        self._turn: Turn | None = None
        self._delay_s = 0.0
        self._handover: Handover | None = None
        self.begin_case(exports=False)
        self._last_call: Any = None
        self._encode = json.JSONEncoder(check_circular=False).encode
        self._kernel: Callable[[Any], Any]

    def create_context(self, device_type: str) -> None:
        """Has no reply, so that the judge can create its own meanwhile."""
        torch.zeros(1, device=device_type).item()

    def open(self, device_type: str, spin_s: float, portable: bool) -> Reply:
        self._device_type, self._portable = device_type, portable
        self._channel.spin_s = spin_s
        self.create_context(device_type)
        if device_type == "cuda":
            torch.cuda._sleep(0)  # Loading a kernel can wait for the GPU, so not during a turn.
        gc.freeze()
        return {}

    def attach(self, role: str, space: str, size: int) -> Reply:
        (descriptor,) = socket.recv_fds(self._descriptors, 1, 1)[1]
        buffer = memory.attach(space, descriptor, size)
        os.close(descriptor)
        if role == "signals":
            self._signals = Signals(buffer)
        else:
            self._buffers[role][space] = buffer
        return {}

    def attach_handle(self, role: str, handle: bytes, size: int) -> Reply:
        self._buffers[role]["cuda"] = portable_memory.attach(handle, size)
        return {}

    def delay_live_calls(self, seconds: float) -> Reply:
        self._delay_s = seconds
        return {}

    def load(self, path: Path, hide_library: bool, snapshot: Path | None, through: str) -> Reply:
        self._handover = self._last_call = None
        if self._device_type == "cuda":
            torch.cuda.empty_cache()
        kernel = loader.load_kernel(path, hide_library, snapshot)
        self._kernel = self._loaded = getattr(wrappers, through)(kernel) if through else kernel
        return {}

    def find_space(self) -> Reply:
        self._kernel = wrappers.SpaceFinder(self._loaded)
        return {}

    def time(self, label: str, setting: Setting) -> Reply:
        self._kernel = wrappers.Candidate(self._loaded, label, setting)
        return {}

    def trace(self, launch_s: float, file: str) -> Reply:
        self._kernel = tracing.Traced(self._loaded, launch_s, file)
        return {}

    def findings(self) -> Reply:
        """Of the calls since `find_space` or `trace`."""
        wrapper, self._kernel = self._kernel, self._loaded
        assert isinstance(wrapper, wrappers.SpaceFinder | tracing.Traced)
        return {"findings": wrapper.findings()}

    def begin_case(self, exports: bool) -> Reply:
        self._exports = Exports(exports)
        self._hands_over_in_turn = False
        return {}

    def call(self, number: int, turn: Turn, structure: bytes, primer: bytes | None) -> Reply:
        """`primer` describes what the input's buffers hold now, to make an untimed call on."""
        return self._take_turn(self._kernel, number, turn, structure, primer)

    def rehearse(self, number: int, turn: Turn, structure: bytes, cycles: int) -> Reply:
        """A call that calibrates the judge's clock. On a GPU it spins for `cycles`."""

        def spin(data: Any) -> Any:
            if self._device_type == "cuda":
                torch.cuda._sleep(cycles)
            return data

        return self._take_turn(spin, number, turn, structure, None)

    def deliver(self) -> Reply:
        """Replies with the output's description and where its bytes are. If there is too little
        room for those that must be copied, it says how much it needs, and is asked again."""
        assert self._handover
        handover, outputs = self._handover, self._buffers["output"]
        handover.locate(self._buffers["input"], self._exports)
        needs = handover.room_needed(outputs)
        if not needs:
            handover.copy("cuda", outputs)
        self._end_turn()
        if self._signals:
            checked(cu.cuCtxSynchronize())
        elif self._portable:
            self._settle()
        if needs:
            return {"needs": needs}
        handover.copy("cpu", outputs)
        # Kernels after the turn would cost two more context switches.
        self._hands_over_in_turn |= handover.costs_work and not self._portable
        return {"output": handover.described, "pieces": handover.pieces}

    def library(self) -> Reply:
        return {"modules": loader.library_modules()}

    def reply(self, reply: Reply) -> None:
        self._channel.send(self._encode(reply).encode())

    def _take_turn(
        self,
        kernel: Callable[[Any], Any],
        number: int,
        turn: Turn,
        structure: bytes,
        primer: bytes | None,
    ) -> Reply:
        # The last output is freed here, and not while the judge's clock runs.
        self._handover = self._last_call = None
        self._number, self._turn = number, turn
        self._exports.next_call()
        data = layout.unpack_input(structure, self._buffers["input"])
        # The collector is off during calls, as in timeit, and catches up between them.
        gc.disable()
        gc.collect(1)
        self._settle()
        if primer:
            # Last of all: whatever runs after it pushes the call's code out of the host's caches.
            self._last_call = kernel(layout.unpack_input(primer, self._buffers["input"]))
            self._settle()
            self._last_call = None

        self._begin_turn()
        output = kernel(data)
        if not self._hands_over_in_turn:
            self._end_turn()
        self._handover, self._last_call = Handover(output, self._portable), (data, output)
        return self.deliver()

    def _settle(self) -> None:
        if self._device_type == "cuda":
            torch.cuda.set_stream(torch.cuda.default_stream())
            torch.cuda.synchronize()

    def _begin_turn(self) -> None:
        """Returns once the call may begin."""
        if not self._signals or self._turn is Turn.HOST:
            self.reply({})
            self._channel.receive()
            if self._portable and self._device_type == "cuda":
                torch.cuda._sleep(0)  # As in a live turn, below.
            return
        is_live = self._turn and self._turn.is_live
        self._signals.queue_wait(Step.READY, self._number)
        if is_live:
            # This kernel starts the context switch at READY. Late in the switch the host queues the
            # call's first launches, as it does behind do_bench's flush.
            torch.cuda._sleep(0)
        streams.fork()
        self.reply({})
        if not is_live:
            return
        counters, ready, number = self._signals.counters, int(Step.READY), self._number
        while counters[ready] != number:
            pass
        start = perf_counter() + self._delay_s
        while perf_counter() < start:
            pass

    def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        if self._portable and turn:
            self._settle()
            self._channel.send(b"")
        if not self._signals:
            return
        if turn is Turn.SHORT_LIVE:
            self._signals.counters[Step.DONE] = self._number
        elif turn is Turn.LIVE or turn is Turn.QUEUED:
            streams.join()
            self._signals.queue_set(Step.DONE, self._number)
        self._signals.counters[Step.QUEUED] = self._number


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
            if reply is not None:
                runner.reply(reply)
    except ChannelClosed:
        return

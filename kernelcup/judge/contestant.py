"""One submission in its runner, and the protocol of a single call."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from kernelcup.judge import output
from kernelcup.judge.collector import Collector, Unreachable
from kernelcup.judge.instruments import Instruments
from kernelcup.judge.options import Options
from kernelcup.judge.remote import Remote
from kernelcup.judge.stopwatch import GpuStopwatch, HostStopwatch, PortableStopwatch, Reading
from kernelcup.judge.verdict import Failure, forged
from kernelcup.judge.watcher import Watcher
from kernelcup.result import Status, Timer
from kernelcup.runner import layout, memory, portable_memory
from kernelcup.runner.driver import CudaError
from kernelcup.runner.memory import Buffer
from kernelcup.runner.signals import Signals, Turn

# On a GPU both sides poll for this long before they sleep, which outlasts a checker or a rival's
# call: a core that has slept launches kernels too slowly to stay ahead of the GPU. On the CPU,
# polling would take a core from the call itself.
_SPIN_S = 1.0

Packed = tuple[bytes, layout.Parcel]


@dataclass(frozen=True)
class Call:
    output: Any
    """Over the judge's own copy, until this contestant's next call."""
    reading: Reading
    input_bytes: dict[str, int]
    output_bytes: dict[str, int]
    output_tensors: int
    input_tensors: int = 0


class Contestant:
    def __init__(
        self,
        remote: Remote,
        options: Options,
        device_type: str,
        instruments: Instruments | None = None,
    ) -> None:
        """Unless `instruments` is a watcher, every turn is a HOST one."""
        self.remote = remote
        self._options = options
        self._device_type = device_type
        self._watcher = instruments if isinstance(instruments, Watcher) else None
        self._portable = options.timer is Timer.PORTABLE
        self._copy = portable_memory.copy if self._portable else memory.copy
        self._max_output_bytes = int(options.limits.output_mb * 1e6)
        self._shared: dict[str, dict[str, Buffer]] = {"input": {}, "output": {}}
        self._attached: list[Buffer] = []
        self._spaces = {"cpu", self._device_type}
        self._collector = Collector(self._shared, self._copy)
        self._host_stopwatch = (
            PortableStopwatch(remote, device_type, instruments)
            if self._portable
            else HostStopwatch(remote, device_type)
        )
        self._gpu_stopwatch: GpuStopwatch | None = None
        self._calls = 0
        self.unreachable = ""
        """Why the judge cannot read the runner's memory, if it has found that it cannot."""

    def open(self) -> None:
        spin_s = self.remote.channel.spin_s = _SPIN_S if self._device_type == "cuda" else 0.0
        self._ask("open", self._device_type, spin_s, self._portable)
        if self._device_type == "cuda" and self._portable:
            # A machine that cannot share a buffer fails here, and not in a submission's name.
            self._make_room("input", {"cuda": 1})
        elif self._device_type == "cuda":
            buffer = self._share("signals", "cpu", 1)
            if self._watcher:
                self._gpu_stopwatch = GpuStopwatch(self.remote, Signals(buffer), self._watcher)

    def close(self) -> None:
        self._collector.forget()
        self.remote.stop()
        if self._portable and self._device_type == "cuda":
            self._attached.clear()
            for buffers in self._shared.values():
                buffers.clear()
            torch.cuda.ipc_collect()  # Or torch's counters would stay in /dev/shm.
        memory.detach_all(self._attached)

    def delay_live_calls(self, seconds: float) -> None:
        self._ask("delay_live_calls", seconds)

    def load(self) -> None:
        stage = self.remote.stage
        hide, through = self._options.hide_kernels, self._options.call_through
        self._ask("load", stage.path, hide, stage.snapshot, through)

    def wrap(self, request: str, *arguments: Any) -> None:
        """`find_space`, `time` or `trace`, which holds for the calls from now on."""
        self._ask(request, *arguments)

    def unwrap(self) -> Any:
        """Ends that, and gives what the runner found."""
        return self._ask("findings").get("findings")

    def begin_case(self) -> None:
        self._collector.forget()
        self._ask("begin_case", not self.unreachable)

    def call(
        self, packed: Packed, turn: Turn, primer: Packed | None = None, rest_s: float = 0.0
    ) -> Call:
        """The runner first makes a call on `primer`, which is neither timed nor checked, and
        before that the device rests for `rest_s`."""
        self._make_room("input", packed[1].sizes)
        if primer:
            self._make_room("input", primer[1].sizes)
            primer[1].write(self._shared["input"], self._copy)
        if turn in (Turn.QUEUED, Turn.SHORT) and packed[1].sizes["cpu"]:
            turn = Turn.LIVE  # A queued call would read these before they are written.
        return self._call("call", turn, packed, primer and primer[0], rest_s)

    def rehearse(self, turn: Turn, cycles: int = 0, data: Any = None) -> Call:
        """The whole protocol around a call that returns `data`, and on a GPU has one kernel that
        spins."""
        packed = layout.pack_input(data)
        self._make_room("input", packed[1].sizes)
        return self._call("rehearse", turn, packed, cycles)

    def library_files(self) -> tuple[str, ...]:
        modules = self._ask("library").get("modules")
        return self.remote.stage.library_files(modules if isinstance(modules, list) else [])

    def _call(
        self, request: str, turn: Turn, packed: Packed, argument: Any, rest_s: float = 0.0
    ) -> Call:
        structure, parcel = packed
        if self._watcher and turn is not Turn.HOST:
            with _room_for("input"):
                parcel = self._watcher.stage(parcel)
        if self._device_type == "cuda":
            torch.cuda.synchronize()
        if rest_s:
            time.sleep(rest_s)
        self._calls += 1
        self._ask(request, self._calls, turn, structure, argument)

        # The runner can see no byte of an input tensor before the stopwatch starts, and can change
        # no byte of the output that is checked after it stops.
        collected = []
        steps = (
            functools.partial(parcel.write, self._shared["input"], self._copy),
            lambda message: collected.append(self._collect(self._accept(message))),
        )
        if turn is Turn.HOST:
            reading = self._host_stopwatch.time(*steps)
        else:
            assert self._gpu_stopwatch
            reading = self._gpu_stopwatch.time(*steps, self._calls, turn)

        ((reply, pieces),) = collected
        sizes = layout.sizes_of(pieces)
        reader = output.OutputReader(self._collector.own_copy, sizes, self._max_output_bytes)
        returned = reader.read(reply.get("output"))
        reader.check_no_padding()
        return Call(returned, reading, parcel.sizes, sizes, reader.tensor_count, len(parcel.loads))

    def _collect(self, reply: dict[str, Any]) -> tuple[dict[str, Any], list[layout.Piece]]:
        if "needs" in reply:
            needs = output.read_sizes(reply["needs"])
            self._check_sizes(needs)
            self._make_room("output", needs)
            reply = self._ask("deliver")
        pieces = output.read_pieces(reply.get("pieces"), self._spaces)
        self._check_sizes(layout.sizes_of(pieces))
        if self._portable and any(piece.source not in self._shared for piece in pieces):
            raise forged("memory that it was told not to export")
        try:
            with _room_for("output"):
                self._collector.collect(pieces)
        except Unreachable as error:
            if self.unreachable:
                raise forged("memory that it was told not to export") from None
            self.unreachable = str(error)
            self.begin_case()
            return self._collect(self._ask("deliver"))
        return reply, pieces

    def _ask(self, *request: Any) -> dict[str, Any]:
        return self._accept(self.remote.ask(*request))

    def _accept(self, message: bytes) -> dict[str, Any]:
        reply = output.parse_reply(message)
        if "error" in reply:
            raise self.remote.raised(reply)
        if "unfit" in reply:
            raise Failure(Status.WRONG, str(reply["unfit"])[:1000], survivable=True)
        return reply

    def _check_sizes(self, sizes: dict[str, int]) -> None:
        if not sizes.keys() <= self._spaces:
            raise forged("an output on a device that this run does not have")
        if sum(sizes.values()) > self._max_output_bytes:
            raise output.too_large(self._max_output_bytes)

    def _make_room(self, role: str, sizes: dict[str, int]) -> None:
        buffers = self._shared[role]
        for space, needed in sizes.items():
            held = buffers[space].size if space in buffers else 0
            if needed > held:
                # The runner keeps old buffers; growing by half bounds what they add up to.
                with _room_for(role):
                    buffers[space] = self._share(role, space, max(needed, held * 3 // 2))

    def _share(self, role: str, space: str, least_bytes: int) -> Buffer:
        if self._portable and space == "cuda":
            buffer, handle = portable_memory.allocate(least_bytes)
            self._attached.append(buffer)
            self._ask("attach_handle", role, handle, buffer.size)
            return buffer
        descriptor, size = memory.allocate(space, least_bytes)
        try:
            buffer = memory.attach(space, descriptor, size)
            self._attached.append(buffer)
            self.remote.send_descriptor(descriptor)
            self._ask("attach", role, space, size)
            if space == "cpu":
                memory.keep_pages(descriptor)
        finally:
            os.close(descriptor)
        return buffer


@contextlib.contextmanager
def _room_for(role: str) -> Iterator[None]:
    try:
        yield
    except (CudaError, torch.OutOfMemoryError, OSError) as error:
        cause = f"out of memory: no room is left for the {role} ({error})"
        raise Failure(Status.ERROR, cause) from None

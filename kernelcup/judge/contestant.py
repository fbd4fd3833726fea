"""One submission in its runner, and the protocol of a single call."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernelcup.judge import output
from kernelcup.judge.collector import Collector, Unreachable
from kernelcup.judge.options import Options
from kernelcup.judge.remote import Remote
from kernelcup.judge.stopwatch import CpuStopwatch, GpuStopwatch, Spans
from kernelcup.judge.verdict import Failure, forged
from kernelcup.result import Status
from kernelcup.runner import layout, memory
from kernelcup.runner.driver import CudaError
from kernelcup.runner.memory import Buffer
from kernelcup.runner.signals import Signals

# On a GPU both sides poll for this long before they sleep, which outlasts a checker or a rival's
# call: a core that has slept launches kernels too slowly to stay ahead of the GPU. On the CPU,
# polling would take a core from the call itself.
_SPIN_S = 1.0

Packed = tuple[bytes, layout.Parcel]


@dataclass(frozen=True)
class Call:
    output: Any
    """Over the judge's own copy, until this contestant's next call."""
    claimed_s: float
    """By the runner's clock."""
    spans: Spans
    """By the judge's."""
    output_bytes: dict[str, int]
    output_tensors: int


class Contestant:
    def __init__(self, remote: Remote, options: Options, flush: torch.Tensor | None) -> None:
        """`flush` is a buffer on the GPU, several times its L2; None on the CPU."""
        self.remote = remote
        self._options = options
        self._flush = flush
        self._device_type = "cpu" if flush is None else "cuda"
        self._output_limit = self._max_output_bytes = int(options.limits.output_mb * 1e6)
        self._shared: dict[str, dict[str, Buffer]] = {"input": {}, "output": {}}
        self._spaces = {"cpu", self._device_type}
        self._collector = Collector(self._shared)
        self._stopwatch: CpuStopwatch | GpuStopwatch = CpuStopwatch(remote)
        self._calls = 0
        self.unreachable = ""
        """Why the judge cannot read the runner's memory, if it has found that it cannot."""

    def open(self) -> None:
        spin_s = self.remote.channel.spin_s = _SPIN_S if self._device_type == "cuda" else 0.0
        self._ask("open", self._device_type, spin_s)
        if self._flush is not None:
            signals = Signals(self._share("signals", "cpu", 1))
            self._stopwatch = GpuStopwatch(self.remote, signals, self._flush)

    def close(self) -> None:
        self._collector.forget()
        self.remote.stop()

    def load(self) -> None:
        stage = self.remote.stage
        self._ask("load", stage.path, self._options.hide_kernels, stage.snapshot)

    def begin_case(self) -> None:
        self._collector.forget()
        self._ask("begin_case", not self.unreachable)

    def call(self, packed: Packed, primer: Packed | None = None) -> Call:
        """The runner first makes a call on `primer`, which is neither timed nor checked."""
        self._make_room("input", packed[1].sizes)
        if primer:
            self._make_room("input", primer[1].sizes)
            primer[1].write(self._shared["input"])
        self._max_output_bytes = self._output_limit
        return self._call("call", packed, primer and primer[0])

    def rehearse(self, packed: Packed, outputs: Sequence[tuple[str, int]]) -> Call:
        """The whole protocol around a call that does nothing."""
        self._make_room("input", packed[1].sizes)
        # The judge chose these outputs, which may be far larger than a submission's may be.
        asked_bytes = sum(layout.aligned(size) for _, size in outputs)
        self._max_output_bytes = max(self._output_limit, asked_bytes)
        return self._call("rehearse", packed, outputs)

    def library_files(self) -> tuple[str, ...]:
        modules = self._ask("library").get("modules")
        return self.remote.stage.library_files(modules if isinstance(modules, list) else [])

    def _call(self, request: str, packed: Packed, *arguments: Any) -> Call:
        structure, parcel = packed
        if self._flush is not None:
            torch.cuda.synchronize()
        self._calls += 1
        self._ask(request, self._calls, structure, *arguments)

        # The runner can see no byte of the input before the stopwatch starts, and can change no
        # byte of the output that is checked after it stops. All of its work lies in between.
        inputs = self._shared["input"]
        reply = self._accept(self._stopwatch.give_turn(self._calls, lambda: parcel.write(inputs)))
        reply, pieces = self._collect(reply)
        spans = self._stopwatch.stop()

        claimed_s, sizes = output.read_seconds(reply.get("seconds")), layout.sizes_of(pieces)
        reader = output.OutputReader(self._collector.own_copy, sizes, self._max_output_bytes)
        returned = reader.read(reply.get("output"))
        reader.check_no_padding()
        return Call(returned, claimed_s, spans, sizes, reader.tensor_count)

    def _collect(self, reply: dict[str, Any]) -> tuple[dict[str, Any], list[layout.Piece]]:
        if "needs" in reply:
            needs = output.read_sizes(reply["needs"])
            self._check_sizes(needs)
            self._make_room("output", needs)
            reply = self._ask("deliver")
        pieces = output.read_pieces(reply.get("pieces"), self._spaces)
        self._check_sizes(layout.sizes_of(pieces))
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
                # Old buffers stay mapped; growing by half at least bounds what they add up to.
                with _room_for(role):
                    buffers[space] = self._share(role, space, max(needed, held * 3 // 2))

    def _share(self, role: str, space: str, least_bytes: int) -> Buffer:
        descriptor, size = memory.allocate(space, least_bytes)
        try:
            buffer = memory.attach(space, descriptor, size)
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

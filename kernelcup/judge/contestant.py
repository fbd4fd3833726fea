"""One submission in its runner, and the protocol of a single call."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernelcup import shipped
from kernelcup.judge import output
from kernelcup.judge.options import Options
from kernelcup.judge.remote import Remote
from kernelcup.judge.verdict import Failure, forged
from kernelcup.result import Status
from kernelcup.runner import layout, memory
from kernelcup.runner.driver import CudaError
from kernelcup.runner.memory import Buffer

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
    handover_s: float
    """Both by the runner's clock: the call, and then describing and copying its output."""
    observed_s: float
    """By the judge's: from before the input was written until the output was copied."""
    output_bytes: dict[str, int]
    output_tensors: int


class Contestant:
    def __init__(self, remote: Remote, options: Options, flush: torch.Tensor | None) -> None:
        """`flush` is a buffer on the GPU, several times its L2; None on the CPU."""
        self.remote = remote
        self._options = options
        self._flush = flush
        self._device_type = "cpu" if flush is None else "cuda"
        self._max_output_bytes = int(options.limits.output_mb * 1e6)
        self._shared: dict[str, dict[str, Buffer]] = {"input": {}, "output": {}}
        self._own_copy: dict[str, Buffer] = {}

    def open(self) -> None:
        spin_s = self.remote.channel.spin_s = _SPIN_S if self._device_type == "cuda" else 0.0
        self._ask("open", self._device_type, spin_s)

    def load(self) -> None:
        stage = self.remote.stage
        self._ask("load", stage.path, self._options.hide_kernels, stage.snapshot)

    def call(self, packed: Packed) -> Call:
        return self._call(packed[1], "call", packed[0])

    def rehearse(
        self, packed: Packed, outputs: Sequence[tuple[str, int]], cycles: int, waits: bool
    ) -> Call:
        """The whole protocol around a kernel that idles for so many of the GPU's cycles."""
        return self._call(packed[1], "rehearse", packed[0], outputs, cycles, waits)

    def library_files(self) -> tuple[str, ...]:
        """The library's modules that it imported, and the sources that lie beside those."""
        modules = self._ask("library").get("modules")
        snapshot = self.remote.stage.snapshot
        root = snapshot / "kernels" if snapshot else shipped.LIBRARY
        if not (modules and isinstance(modules, list)):
            return ()
        files = [path.relative_to(root) for path in root.rglob("*") if path.is_file()]
        used = [file for file in files if str(file) in modules]
        folders = {file.parent for file in used}
        packages = {file.parent for file in files if file.suffix == ".py"}
        for file in files:
            owner = next((folder for folder in file.parents if folder in packages), None)
            if owner in folders and file.suffix not in (".py", ".pyc"):
                used.append(file)
        return tuple(sorted(map(str, used)))

    def _call(self, parcel: layout.Parcel, *request: Any) -> Call:
        self._make_room("input", parcel.sizes)
        if self._flush is not None:
            torch.cuda.synchronize()
        self._ask(*request)
        inputs, outputs = self._shared["input"], self._shared["output"]
        if self._flush is not None:
            self._flush[:1].zero_()  # Brings the GPU back to this context, off the clock.
            memory.finish_copies("cuda")

        # The runner can see no byte of the input before this line, and can change no byte of the
        # output that is checked after the clock stops. All of its work lies in between.
        started = time.perf_counter()
        parcel.write(inputs)
        if self._flush is not None:
            self._flush.zero_()
            memory.finish_copies("cuda")
        reply = self._accept(self.remote.exchange(b""))
        if "needs" in reply:
            self._make_room_for_output(output.read_sizes(reply["needs"]))
            reply = self._ask("deliver")
        sizes = output.read_sizes(reply.get("sizes"))
        if any(space not in outputs or size > outputs[space].size for space, size in sizes.items()):
            raise forged("an output larger than its buffer")
        closing = self.remote.exchange(None)
        for space, size in sizes.items():
            memory.copy(space, self._own_copy[space].address, outputs[space].address, size)
        memory.finish_copies(self._device_type)
        observed_s = time.perf_counter() - started

        claimed_s, handover_s = output.read_seconds(self._accept(closing).get("seconds"))
        reader = output.OutputReader(self._own_copy, sizes, self._max_output_bytes)
        returned = reader.read(reply.get("output"))
        reader.check_no_padding()
        return Call(returned, claimed_s, handover_s, observed_s, sizes, reader.tensor_count)

    def _ask(self, *request: Any) -> dict[str, Any]:
        return self._accept(self.remote.ask(*request))

    def _accept(self, message: bytes) -> dict[str, Any]:
        reply = output.parse_reply(message)
        if "error" in reply:
            raise self.remote.raised(reply)
        if "unfit" in reply:
            raise Failure(Status.WRONG, str(reply["unfit"])[:1000], survivable=True)
        return reply

    def _make_room_for_output(self, sizes: dict[str, int]) -> None:
        if not sizes.keys() <= {"cpu", self._device_type}:
            raise forged("an output on a device that this run does not have")
        if sum(sizes.values()) > self._max_output_bytes:
            raise output.too_large(self._max_output_bytes)
        self._make_room("output", sizes)

    def _make_room(self, role: str, sizes: dict[str, int]) -> None:
        for space, needed in sizes.items():
            held = self._shared[role][space].size if space in self._shared[role] else 0
            if needed <= held:
                continue
            try:
                # Old buffers stay mapped; growing by half at least bounds what they add up to.
                self._share(role, space, max(needed, held * 3 // 2))
            except (CudaError, torch.OutOfMemoryError, OSError) as error:
                cause = f"out of memory: no room is left for the {role} ({error})"
                raise Failure(Status.ERROR, cause) from None

    def _share(self, role: str, space: str, least_bytes: int) -> None:
        descriptor, size = memory.allocate(space, least_bytes)
        try:
            self._shared[role][space] = memory.attach(space, descriptor, size)
            self.remote.send_descriptor(descriptor)
            self._ask("attach", role, space, size)
        finally:
            os.close(descriptor)
        if role == "output":
            self._own_copy.pop(space, None)
            self._own_copy[space] = Buffer.over(torch.zeros(size, dtype=torch.uint8, device=space))

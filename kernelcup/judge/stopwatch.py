"""The judge's clock, which covers a call from before its input exists until its output is safe.

A GPU runs one context at a time. So there a call's time is the time that the GPU was away from the
judge's context, and the judge keeps a watch running whenever it is not the runner's turn.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from kernelcup.errors import UsageError
from kernelcup.judge.instruments import Instruments
from kernelcup.judge.remote import Remote
from kernelcup.judge.watcher import Watcher
from kernelcup.runner import memory
from kernelcup.runner.signals import Signals, Step, Turn

# For a runner to queue a call. One that takes longer is probably waiting for the GPU.
PATIENCE_S = 0.025
# The judge keeps the GPU this long after READY. It measures the SM's clock then, and the runner's
# stream gets past its wait, so that a runner gains nothing by leaving the wait out.
TAIL_S = 50e-6
_WRITING_LIMIT_S = 10.0
_HOLDING_LIMIT_S = 0.05


@dataclass(frozen=True)
class Reading:
    writing_s: float
    """The judge writes the input, and on a GPU flushes L2."""
    turn_s: float
    """The runner's turn; on a GPU, with the context switch on either side of it."""
    collecting_s: float
    """The judge learns where the output is, and copies it."""
    interrupted_s: float = 0.0
    """The GPU was away while the judge wrote or collected."""
    sm_hz: float | None = None
    """Just before the turn."""
    queueing_s: float = 0.0
    """The judge waited this long, before all the rest, for the call to be queued."""


class HostStopwatch:
    def __init__(self, remote: Remote, device_type: str) -> None:
        self._remote, self._device_type = remote, device_type

    def time(self, write_input: Callable[[], None], collect: Callable[[bytes], None]) -> Reading:
        started = time.perf_counter()
        write_input()
        memory.finish_copies(self._device_type)
        written = time.perf_counter()
        reply = self._remote.exchange(b"")
        replied = time.perf_counter()
        collect(reply)
        memory.finish_copies(self._device_type)
        return Reading(written - started, replied - written, time.perf_counter() - replied)


class PortableStopwatch:
    """The host's clock, through torch alone. An empty message from the runner ends its turn."""

    def __init__(self, remote: Remote, device_type: str, instruments: Instruments | None) -> None:
        self._remote, self._device_type, self._instruments = remote, device_type, instruments

    def time(self, write_input: Callable[[], None], collect: Callable[[bytes], None]) -> Reading:
        if self._instruments:
            torch.cuda._sleep(0)  # The switch to the judge need not be part of the slack.
            self._finish()
        started = time.perf_counter()
        write_input()
        if self._instruments:
            self._instruments.flush()
        self._finish()
        written = time.perf_counter()
        early_reply = self._remote.exchange(b"")
        ended = time.perf_counter()
        collect(early_reply or self._remote.exchange(None))
        self._finish()
        return Reading(written - started, ended - written, time.perf_counter() - ended)

    def _finish(self) -> None:
        if self._device_type == "cuda":
            torch.cuda.synchronize()


class GpuStopwatch:
    def __init__(self, remote: Remote, signals: Signals, watcher: Watcher) -> None:
        self._remote, self._signals, self._watcher = remote, signals, watcher

    def time(
        self,
        write_input: Callable[[], None],
        collect: Callable[[bytes], None],
        call: int,
        turn: Turn,
    ) -> Reading:
        signals, writer, collector = self._signals, self._watcher.writer, self._watcher.collector
        queueing_s = 0.0 if turn.is_live else self._wait_until_queued(call)

        def take_the_gpu_back() -> None:
            signals.counters[Step.DONE] = call

        # The watch sets READY itself. A runner that is ready holds up whatever the judge queues
        # next for a time slice, so nothing may be left to queue before the watch can end.
        ready = signals.addresses[Step.READY], call
        with writer:
            writing = writer.watch(_WRITING_LIMIT_S, TAIL_S, counter=ready)
            try:
                writer.wait_for(writing)
                write_input()
                self._watcher.flush()
                # The whole turn is queued behind the watch, so this host's speed is no part of it.
                # It gets one wait: the driver would switch to the collector between two.
                is_short = turn is Turn.SHORT and queueing_s < PATIENCE_S
                if is_short:
                    writer.hold_up(collector)
                with collector:
                    if not is_short:
                        signals.queue_wait(Step.DONE, call, collector.stream)
                    holding = collector.watch(_HOLDING_LIMIT_S)
            finally:
                writer.stop()
        try:
            try:
                reply = self._remote.exchange(None)
            finally:
                # A runner that has failed, or a hostile one, may never say that it is done.
                collector.wait_for(holding, take_the_gpu_back)
            collect(reply)
        finally:
            collector.stop()
        memory.finish_copies("cuda")
        end = collector.watch(limit_s=0)
        memory.finish_copies("cuda", collector.stream)
        memory.finish_copies("cuda", writer.stream)  # An early DONE lets the two watches overlap.

        if writing.length_ns - writing.jumps_ns >= _WRITING_LIMIT_S * 1e9:
            raise UsageError("the judge cannot time calls here: its two streams do not run at once")
        interrupted_ns = writing.jumps_ns + holding.jumps_ns
        if holding.length_ns >= _HOLDING_LIMIT_S * 1e9:
            interrupted_ns += end.first_ns - holding.last_ns
        return Reading(
            writing_s=1e-9 * writing.length_ns,
            turn_s=1e-9 * (holding.first_ns - writing.last_ns),
            collecting_s=1e-9 * (holding.length_ns - holding.jumps_ns),
            interrupted_s=1e-9 * interrupted_ns,
            sm_hz=writing.sm_hz,
            queueing_s=queueing_s,
        )

    def _wait_until_queued(self, call: int) -> float:
        counters, queued, started = self._signals.counters, int(Step.QUEUED), time.perf_counter()
        while counters[queued] != call and time.perf_counter() - started < PATIENCE_S:
            pass
        return time.perf_counter() - started

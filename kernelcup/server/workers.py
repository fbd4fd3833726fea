"""The workers of a server without a broker: a thread for each local device."""

import logging
import threading
from collections.abc import Sequence
from typing import Protocol

from kernelcup.server.desk import Desk
from kernelcup.server.task import Station, execute

POLL_S = 0.2
PAUSE_AFTER_FAULT_S = 2

_log = logging.getLogger(__name__)


class Workers(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...

    def present(self) -> list[str]:
        """The kind of GPU of each worker that is there now."""

    def can_run(self, gpu: str) -> bool:
        """Whether a job for it has any prospect of running."""


class LocalWorkers:
    def __init__(self, desk: Desk, stations: Sequence[Station]) -> None:
        self._desk, self._stations = desk, stations
        self._stopping = threading.Event()

    def start(self) -> None:
        # No other server has this store, so these were running when the last one died.
        for job in self._desk.queue.running():
            self._desk.lose(job)
        for station in self._stations:
            self._desk.queue.note_gpu(station.gpu)
            threading.Thread(target=self._work, args=(station,), daemon=True).start()

    def stop(self) -> None:
        """A run in progress ends with this process, and starts afresh with the next server."""
        self._stopping.set()
        for job in self._desk.queue.running():
            self._desk.queue.put_back(job)

    def present(self) -> list[str]:
        return [station.gpu for station in self._stations]

    def can_run(self, gpu: str) -> bool:
        return gpu.lower() in map(str.lower, self.present())

    def _work(self, station: Station) -> None:
        job = report = None
        while not self._stopping.is_set():
            try:
                if job and report:  # Kept through a fault of the store, such as a full disk.
                    self._desk.settle(job, report)
                elif job:
                    self._desk.lose(job)
                job = report = None
                if claimed := self._desk.next_task(station.gpu):
                    job, task = claimed
                    report = execute(task, station)
                else:
                    self._stopping.wait(POLL_S)
            except Exception:
                _log.exception("the worker on %s met a fault, and carries on", station.device)
                self._stopping.wait(PAUSE_AFTER_FAULT_S)

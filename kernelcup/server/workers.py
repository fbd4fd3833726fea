"""The workers of a server without a broker: a thread for each local device."""

import logging
import threading
from collections.abc import Sequence
from typing import Protocol

from kernelcup.judge import Session
from kernelcup.server.job_service import JobService
from kernelcup.server.task import WorkerConfig, execute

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
    def __init__(self, jobs: JobService, configs: Sequence[WorkerConfig]) -> None:
        self._jobs, self._configs = jobs, configs
        self._stopping = threading.Event()

    def start(self) -> None:
        # No other server has this store, so these were running when the last one died.
        for job in self._jobs.queue.running():
            self._jobs.worker_lost(job)
        for config in self._configs:
            self._jobs.worker_joined(config.gpu)
            threading.Thread(target=self._work, args=(config,), daemon=True).start()

    def stop(self) -> None:
        """A run in progress ends with this process, and starts afresh with the next server."""
        self._stopping.set()
        for job in self._jobs.queue.running():
            self._jobs.queue.release(job)

    def present(self) -> list[str]:
        return [config.gpu for config in self._configs]

    def can_run(self, gpu: str) -> bool:
        return gpu.lower() in map(str.lower, self.present())

    def _work(self, config: WorkerConfig) -> None:
        with config.session() as session:
            self._take_jobs(config, session)

    def _take_jobs(self, config: WorkerConfig, session: Session) -> None:
        job = report = None
        while not self._stopping.is_set():
            try:
                if job and report:  # Kept through a fault of the store, such as a full disk.
                    self._jobs.complete(job, report)
                elif job:
                    self._jobs.worker_lost(job)
                job = report = None
                if claimed := self._jobs.next_task(config.gpu):
                    job, task = claimed
                    report = execute(task, config, session)
                else:
                    self._stopping.wait(POLL_S)
            except Exception:
                _log.exception("the worker on %s met a fault, and carries on", config.device)
                self._stopping.wait(PAUSE_AFTER_FAULT_S)

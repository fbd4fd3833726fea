"""The workers of a server with a broker: feeds the fleet from the queue, and collects reports.

The queue in the store stays the only record. A job goes to Celery only when a worker is idle, so
turns stay fair and Redis holds nothing that cannot be sent again.
"""

import collections
import logging
import re
import threading
import time

from kernelcup.errors import RecordError
from kernelcup.server.competition import NAME_PATTERN
from kernelcup.server.fleet import BROKER_FAULTS, Fleet, Worker
from kernelcup.server.job_service import JobService
from kernelcup.server.queue import Job
from kernelcup.server.workers import PAUSE_AFTER_FAULT_S, POLL_S

_log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, jobs: JobService, fleet: Fleet, lease_s: float) -> None:
        self._jobs, self._fleet, self._lease_s = jobs, fleet, lease_s
        self._workers: list[Worker] = []
        self._gpus_seen: set[str] = set()
        self._last_heartbeat: dict[str, float] = {}
        """When a worker last reported each running attempt."""
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        """The workers carry on, and the next server collects their reports."""
        self._stopping.set()

    def present(self) -> list[str]:
        return [worker.gpu for worker in self._workers]

    def can_run(self, gpu: str) -> bool:
        return True  # A worker may join at any time.

    def step(self) -> None:
        self._workers = [w for w in self._fleet.workers() if re.fullmatch(NAME_PATTERN, w.gpu)]
        for gpu in set(self.present()) - self._gpus_seen:
            self._gpus_seen.add(gpu)
            self._jobs.worker_joined(gpu)
        idle = collections.Counter(w.gpu.lower() for w in self._workers if not w.attempt_id)
        running = self._jobs.queue.running()
        now = time.monotonic()
        self._last_heartbeat = {
            job.attempt_id: self._last_heartbeat.get(job.attempt_id, now) for job in running
        }
        for job in running:
            if not (
                self._collect(job) or self._expire(job, now) or self._fleet.is_taken(job.attempt_id)
            ):
                idle[job.gpu.lower()] -= 1  # One of them is about to take it.
        for gpu in idle.elements():
            if claimed := self._jobs.next_task(gpu):
                self._fleet.send(claimed[0].attempt_id, gpu, claimed[1])

    def _run(self) -> None:
        is_down = False
        while not self._stopping.is_set():
            try:
                self.step()
                is_down = False
            except BROKER_FAULTS as error:
                if not is_down:
                    _log.error("cannot reach the broker, so jobs wait: %s", error)
                # No worker can be heard either, so every lease starts anew when it is back.
                is_down, self._workers, self._last_heartbeat = True, [], {}
            except Exception:
                _log.exception("the dispatcher met a fault, and carries on")
                self._stopping.wait(PAUSE_AFTER_FAULT_S)
            self._stopping.wait(POLL_S)

    def _collect(self, job: Job) -> bool:
        try:
            if not (report := self._fleet.report(job.attempt_id)):
                return False
            self._jobs.complete(job, report)
        except RecordError as error:
            self._jobs.reject_report(job, str(error))
        self._fleet.drop_report(job.attempt_id)  # Only now: until the commit it was the one copy.
        return True

    def _expire(self, job: Job, now: float) -> bool:
        if any(worker.attempt_id == job.attempt_id for worker in self._workers):
            self._last_heartbeat[job.attempt_id] = now
        if now - self._last_heartbeat[job.attempt_id] <= self._lease_s:
            return False
        if self._fleet.take(job.attempt_id):  # No worker had started it, and now none will.
            self._jobs.queue.release(job)
        else:
            self._jobs.worker_lost(job)
        return True

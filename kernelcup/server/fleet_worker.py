"""A remote worker: a Celery worker for each card, which takes one job at a time."""

import contextlib
import dataclasses
import json
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from kernelcup import records
from kernelcup.runner import linux
from kernelcup.server.fleet import BROKER_FAULTS, HEARTBEAT_S, TASK_NAME, Fleet, Worker, queue_name
from kernelcup.server.task import Report, Task, WorkerConfig, execute

Value = TypeVar("Value")

_log = logging.getLogger(__name__)


def run_workers(url: str, configs: Sequence[WorkerConfig]) -> None:
    """Returns when all have stopped. On SIGTERM or Ctrl-C each finishes the job in hand."""
    if len(configs) == 1:
        CardWorker(Fleet(url), configs[0]).run()
        return
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=_run_child, args=(url, each)) for each in configs]
    for process in processes:
        process.start()

    def pass_on(number: int, frame: object) -> None:
        for process in processes:
            process.terminate()

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the children too.
    signal.signal(signal.SIGTERM, pass_on)
    for process in processes:
        process.join()


def _run_child(url: str, config: WorkerConfig) -> None:
    linux.end_with_parent(signal.SIGKILL)
    CardWorker(Fleet(url), config).run()


class CardWorker:
    def __init__(self, fleet: Fleet, config: WorkerConfig) -> None:
        self._fleet, self._config = fleet, config
        self._session = config.session()
        self._state = Worker(f"{socket.gethostname()}/{os.getpid()}/{config.device}", config.gpu)

    def run(self) -> None:
        @self._fleet.celery.task(name=TASK_NAME)
        def judge(attempt_id: str, task: str) -> None:
            self._handle(attempt_id, task)

        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        worker = self._fleet.celery.Worker(
            hostname=f"kernelcup@{self._state.name}",
            queues=[queue_name(self._config.gpu)],
            pool_cls="solo",
            concurrency=1,
            loglevel="INFO",
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        with self._session:
            worker.start()

    def _handle(self, attempt_id: str, task: str) -> None:
        if not _retrying(lambda: self._fleet.take(attempt_id)):
            _log.info("dropped a task that was withdrawn or has already run")
            return
        self._state = dataclasses.replace(self._state, attempt_id=attempt_id)
        try:
            report = execute(records.from_json(Task, json.loads(task)), self._config, self._session)
        except Exception as error:
            _log.exception("the task could not be run")
            report = Report(error=f"{type(error).__name__}: {error}")
        _retrying(lambda: self._fleet.post_report(attempt_id, report))
        self._state = dataclasses.replace(self._state, attempt_id=None)

    def _send_heartbeats(self) -> None:
        """In a thread of its own, because Celery's solo pool does nothing else during a task."""
        while True:
            with contextlib.suppress(*BROKER_FAULTS):
                self._fleet.announce(self._state)
            time.sleep(HEARTBEAT_S)


def _retrying(action: Callable[[], Value]) -> Value:
    while True:
        try:
            return action()
        except BROKER_FAULTS as error:
            _log.warning("cannot reach the broker, and will try again: %s", error)
            time.sleep(1)

"""The broker that a server and its remote workers share: Celery for jobs, three keys beside it.

Celery carries each task to one worker of the right kind. It is not trusted with more, because with
Redis it cannot tell a lost worker from a slow one: it sends an unacknowledged task again after the
visibility timeout, whichever is the case, and Redis itself may restart empty. So each attempt has
an id, and:

    kernelcup:taken:ATTEMPT   is set once, by the worker that starts the task or by the sender that
                              withdraws it. A second delivery finds it set, and is dropped.
    kernelcup:worker:NAME     expires unless its worker renews it, and names the attempt in hand.
    kernelcup:report:ATTEMPT  holds the report until the sender has stored it.
"""

import dataclasses
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

import celery
import redis
from kombu.exceptions import OperationalError

from kernelcup import records
from kernelcup.board.store import new_uid
from kernelcup.errors import RecordError, UsageError
from kernelcup.judge import Options
from kernelcup.judge.requests import Answer, ImportFailed, Opened, Request
from kernelcup.problem import Problem
from kernelcup.result import Result
from kernelcup.server.queue import MAX_ATTEMPTS
from kernelcup.server.task import Report, Task
from kernelcup.submission import Submission

TASK_NAME = "kernelcup.judge"
HEARTBEAT_S = 0.5
LEASE_S = 60.0
"""How long a worker may be silent before its job is given to another."""
BROKER_FAULTS = (redis.RedisError, OperationalError, OSError)

_PRESENCE_S = 3
_VISIBILITY_TIMEOUT_S = 6 * 3600
_KEEP_S = 7 * 24 * 3600
"""Far above the visibility timeout, so that `taken` outlives any second delivery."""
_MAX_REPORT_BYTES = 64_000_000
_SOCKET_TIMEOUTS = {"socket_timeout": 10, "socket_connect_timeout": 5}


@dataclass(frozen=True)
class Worker:
    name: str
    gpu: str
    attempt_id: str | None = None


def queue_name(gpu: str) -> str:
    return f"kernelcup.{gpu.lower()}"


class Fleet:
    def __init__(self, url: str) -> None:
        if not url.startswith(("redis://", "rediss://")):
            raise UsageError("the broker's address must start with redis:// or rediss://")
        if url.startswith("rediss://") and "ssl_cert_reqs=" not in url:
            # Unlike redis-py, Celery checks no certificate unless it is told to.
            url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
        try:
            self._redis = redis.Redis.from_url(url, **_SOCKET_TIMEOUTS)
        except ValueError as error:
            raise UsageError(f"the broker's address is not valid: {error}") from None
        self.celery = celery.Celery("kernelcup", set_as_current=False)
        self.celery.conf.update(
            # Not broker_url, which another application's CELERY_BROKER_URL would override.
            broker_read_url=url,
            broker_write_url=url,
            accept_content=["json"],
            # Together these keep a busy worker from reserving a job that an idle one could run.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            task_ignore_result=True,
            task_publish_retry=False,
            broker_transport_options={
                "visibility_timeout": _VISIBILITY_TIMEOUT_S,
                "max_retries": 1,
                **_SOCKET_TIMEOUTS,
            },
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
        )

    def send(self, attempt_id: str, gpu: str, task: Task) -> None:
        arguments = [attempt_id, json.dumps(records.to_json(task))]
        # Left to itself, Celery would put the source and the problem into its log lines.
        self.celery.send_task(TASK_NAME, arguments, queue=queue_name(gpu), argsrepr=attempt_id)

    def take(self, attempt_id: str) -> bool:
        """True for the first caller only."""
        return bool(self._redis.set(f"kernelcup:taken:{attempt_id}", 1, nx=True, ex=_KEEP_S))

    def is_taken(self, attempt_id: str) -> bool:
        return bool(self._redis.exists(f"kernelcup:taken:{attempt_id}"))

    def announce(self, worker: Worker) -> None:
        self._redis.set(f"kernelcup:worker:{worker.name}", json.dumps(vars(worker)), ex=_PRESENCE_S)
        if worker.attempt_id:  # Again, in case Redis has restarted empty.
            self.take(worker.attempt_id)

    def workers(self) -> list[Worker]:
        keys = set(self._redis.scan_iter("kernelcup:worker:*", count=10_000))
        found = []
        for value in filter(None, self._redis.mget(keys) if keys else ()):
            try:
                found.append(records.from_json(Worker, json.loads(value)))
            except ValueError:
                continue
        return found

    def post_report(self, attempt_id: str, report: Report) -> None:
        self._redis.set(f"kernelcup:report:{attempt_id}", json.dumps(report.to_json()), ex=_KEEP_S)

    def report(self, attempt_id: str) -> Report | None:
        """Raises `RecordError` if it is malformed."""
        content = self._redis.getrange(f"kernelcup:report:{attempt_id}", 0, _MAX_REPORT_BYTES)
        if len(content) > _MAX_REPORT_BYTES:
            raise RecordError("the report is over the limit of 64 MB")
        try:
            return Report.from_json(json.loads(content)) if content else None
        except (ValueError, RecursionError) as error:
            raise RecordError(str(error)) from None

    def drop_report(self, attempt_id: str) -> None:
        self._redis.delete(f"kernelcup:report:{attempt_id}")

    def evaluate(
        self, problem: Problem, submissions: Sequence[Submission], options: Options, gpu: str
    ) -> list[Result]:
        """As the judge's `evaluate`, on a worker with that kind of GPU. Needs no server."""
        return list(self._run(Task.of(problem, submissions, options), gpu).results)

    def ask(
        self,
        problem: Problem,
        submission: Submission,
        options: Options,
        gpu: str,
        requests: Sequence[Request],
    ) -> tuple[Opened, tuple[Answer, ...]]:
        """As `Session.hold`, and `Session.answer` for each request."""
        task = Task.of(problem, [submission], options)
        report = self._run(dataclasses.replace(task, requests=tuple(requests)), gpu)
        if report.opened is None or len(report.answers) != len(requests):
            raise UsageError("the worker must run the same kernelcup as this command")
        return report.opened, report.answers

    def _run(self, task: Task, gpu: str) -> Report:
        try:
            for _ in range(MAX_ATTEMPTS):
                if report := self._attempt(task, gpu):
                    if report.import_failure:
                        raise ImportFailed(report.import_failure)
                    if fault := report.error or report.unmet_need:
                        raise UsageError(fault)
                    return report
        except BROKER_FAULTS as error:
            raise UsageError(f"cannot reach the broker: {error}") from None
        raise UsageError(f"no worker for {gpu} finished the run in {MAX_ATTEMPTS} attempts")

    def _attempt(self, task: Task, gpu: str) -> Report | None:
        attempt_id, last_heartbeat = new_uid(), time.monotonic()
        self.send(attempt_id, gpu, task)
        try:
            while time.monotonic() - last_heartbeat < LEASE_S:
                if report := self.report(attempt_id):
                    return report
                able = [each for each in self.workers() if each.gpu.lower() == gpu.lower()]
                is_waiting = any(each.attempt_id for each in able) and not self.is_taken(attempt_id)
                if is_waiting or any(each.attempt_id == attempt_id for each in able):
                    last_heartbeat = time.monotonic()
                time.sleep(HEARTBEAT_S / 2)
            return None
        finally:
            self.take(attempt_id)
            self.drop_report(attempt_id)

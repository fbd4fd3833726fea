"""Between the queue and the workers: turns a job into a task, and a report into a stored run."""

import dataclasses
import logging

from kernelcup.board import names
from kernelcup.board.database import StoreError
from kernelcup.board.store import Store, new_run, new_uid
from kernelcup.errors import RecordError, UsageError
from kernelcup.judge import Options
from kernelcup.problem import Problem
from kernelcup.result import Kind, Mode, Result
from kernelcup.server import baselines, profiles, similarity
from kernelcup.server.competition import Competition
from kernelcup.server.queue import PROFILE, SKIPPED, Job, Queue
from kernelcup.server.task import Report, Task, unpack_files
from kernelcup.spec import without_seed

_log = logging.getLogger(__name__)


class JobService:
    def __init__(self, store: Store, competition: Competition, options: Options) -> None:
        """Of `options`, the limits and the sampling apply to every job."""
        self.queue = Queue(store)
        self._store, self._competition, self._options = store, competition, options
        self._identity = new_uid()  # Another server on the same workers may have the same users.

    def worker_joined(self, gpu: str) -> None:
        self.queue.register_gpu(gpu)
        baselines.queue_missing(self._store, self._competition, gpu)

    def next_task(self, gpu: str) -> tuple[Job, Task] | None:
        while job := self.queue.claim(gpu):
            try:
                return job, self._task(job)
            except StoreError as error:
                _log.error("%s", error)
                self.queue.retry(job, "the server could not read it; its log says why")
            except UsageError as error:
                self.queue.finish(job, error=str(error))
        return None

    def complete(self, job: Job, report: Report) -> None:
        """Records the attempt's result, at most once; without a sound one the job runs again."""
        if report.unmet_need:
            reason = f"{SKIPPED}: {names.one_line(report.unmet_need[:200])}"
            _log.info("submission %d on %s: %s", job.entry_id, job.gpu, reason)
            self.queue.finish(job, error=reason)
            return
        if report.error:
            _log.error(
                "submission %d could not be run: %s", job.entry_id, names.one_line(report.error)
            )
            self.queue.retry(job, "the worker could not run it; the server's log says why")
            return
        try:
            self._record(job, report)
        except StoreError:
            raise
        except (UsageError, ValueError) as error:
            self.reject_report(job, str(error))

    def reject_report(self, job: Job, why: str) -> None:
        _log.error("refused the result of submission %d: %s", job.entry_id, names.one_line(why))
        self.queue.retry(job, "the worker's result was malformed")

    def worker_lost(self, job: Job) -> None:
        _log.warning("the worker running submission %d was lost", job.entry_id)
        self.queue.retry(job, "its worker was lost")

    def _problem(self, name: str) -> Problem:
        if not (hosted := self._competition.find(name)):
            raise UsageError(f"{name} is not part of this competition")
        return hosted.problem

    def _task(self, job: Job) -> Task:
        entry = self._store.entry(job.entry_id)
        problem, is_organisers = self._problem(entry.problem), names.is_reserved(entry.user)
        may_use_kernels = self._competition.allow_kernels or is_organisers
        options = dataclasses.replace(
            self._options, mode=_mode(job), hide_kernels=not may_use_kernels
        )
        submission = self._store.submission(entry)
        # One at a time now, so that the page of similar entries need not read thousands at once.
        similarity.remember(self._store, {entry.id: similarity.fingerprint(submission)})
        task = Task.of(problem if is_organisers else problem.for_uploads(), [submission], options)
        # A ranked run has no cache: it could note the secret cases there for a later run to print,
        # or run code from it that its stored source lacks. A name could pass to someone else.
        has_cache = job.uploader_id and task.mode is not Mode.LEADERBOARD
        owner = f"{self._identity}/{job.uploader_id}" if has_cache else ""
        return dataclasses.replace(task, traced=job.mode == PROFILE, owner=owner)

    def _record(self, job: Job, report: Report) -> None:
        with self._store.database.write():
            if not self.queue.finish(job):
                return
            if len(report.results) != 1:
                raise RecordError("a job has exactly one result")
            (result,), (library,) = report.results, report.libraries
            problem = self._problem(self._store.entry(job.entry_id).problem)
            _check_against(result, problem, _mode(job))
            self._store.add_library(job.entry_id, unpack_files(library))
            self._store.add_run(job.entry_id, new_run(problem, result))
            if job.mode == PROFILE:
                profiles.save(self._store, job.entry_id, report.profile)
        _log.info("submission %d on %s: %s", job.entry_id, job.gpu, result.status)


def _mode(job: Job) -> Mode:
    return Mode.BENCHMARK if job.mode == PROFILE else Mode(job.mode)


def _check_against(result: Result, problem: Problem, mode: Mode) -> None:
    asked = (problem.name, problem.version, problem.ranking_by, mode)
    if (result.problem, result.problem_version, result.ranking_by, result.mode) != asked:
        raise RecordError("it is for another problem, version or mode than the job")
    if any(case.secret and case.spec for case in result.cases):
        raise RecordError("its public part holds a secret case")
    if result.passed and mode is not Mode.TEST:
        wanted = [without_seed(spec) for spec in problem.cases(result.device.type).benchmarks]
        timed = [case.spec for case in result.timed_cases if case.kind is Kind.BENCHMARK]
        if timed != wanted or result.score_s is None:
            raise RecordError("it passed without timing the problem's ranked cases")

"""Takes each job through a compiler, if it has something to build, and then through a judge."""

import contextlib
import dataclasses
import os
import queue
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelcup.batch.jobs import Job, Unjudged, reference_of
from kernelcup.batch.ledger import Outcome
from kernelcup.errors import UsageError
from kernelcup.judge import Options, Session
from kernelcup.problem import Problem
from kernelcup.result import Mode, Result
from kernelcup.submission import Submission

Evaluate = Callable[[Problem, Sequence[Submission], Options], list[Result]]

_BUILDS = re.compile(r"cpp_extension|\.(cu|cpp|cc|cxx|c)\b")
_KEPT_REFERENCES = 64


class Judged(NamedTuple):
    outcome: Outcome
    result: Result | None = None


class DeviceJudge:
    """Judges on one device, where it times a problem's reference once for all of its entries."""

    def __init__(self, evaluate: Evaluate, options: Options) -> None:
        self._evaluate, self._options = evaluate, options
        self._references: dict[Path, Result] = {}

    def __call__(self, job: Job) -> Judged | Unjudged:
        try:
            (result,) = self._evaluate(job.problem, [job.submission], self._options)
            reference = self._reference(job, result) if result.score_s else None
        except UsageError as error:
            return Unjudged(job.entry, str(error))
        message = result.message
        if reference and not reference.passed:
            message = f"the reference could not be timed: {reference.message}"
        times = result.score_s, reference.score_s if reference else None
        outcome = Outcome(job.entry, job.problem.name, job.digest, result.status, message, *times)
        return Judged(outcome, result)

    def _reference(self, job: Job, own: Result) -> Result:
        if (reference := reference_of(job.problem)).source == job.submission.source:
            return own
        if job.problem.folder not in self._references:
            if len(self._references) >= _KEPT_REFERENCES:
                del self._references[next(iter(self._references))]
            options = dataclasses.replace(self._options, mode=Mode.BENCHMARK)
            problem = job.problem
            if problem.allow_reference is False:  # That rule is for the entries.
                problem = dataclasses.replace(problem, allow_reference=True)
            (timed,) = self._evaluate(problem, [reference], options)
            self._references[job.problem.folder] = timed
        return self._references[job.problem.folder]


class Compiler:
    """Imports an entry where it can see no GPU, so that it disturbs no timed call."""

    def __init__(self, session: Session, arch: str) -> None:
        """`arch` is the judges', such as sm_90."""
        self._session, self._variables = session, {}
        if capability := re.fullmatch(r"sm_(\d+)(\d)", arch):
            # What torch would choose if it saw the card. The judged run must get the same flags.
            chosen = os.environ.get("TORCH_CUDA_ARCH_LIST") or "{}.{}+PTX".format(
                *capability.groups()
            )
            self._variables = {"TORCH_CUDA_ARCH_LIST": chosen}

    def __call__(self, job: Job) -> Job:
        submission = dataclasses.replace(job.submission, environment=self._variables)
        self._session.problem = job.problem
        with contextlib.suppress(UsageError):  # The judge will meet it too, and say so.
            self._session.compile(submission)
        return dataclasses.replace(job, submission=submission)


def run_pipeline(
    jobs: Iterable[Job], compilers: Sequence[Compiler], judges: Sequence[DeviceJudge]
) -> Iterator[Judged | Unjudged]:
    """Gives each as it ends. Only a few jobs are in hand at a time, however many there are."""
    to_compile, to_judge, ended = (queue.SimpleQueue[Any]() for _ in range(3))

    def serve(work: Callable[[Job], Any], inbox: Any, outbox: Any) -> None:
        try:
            for job in iter(inbox.get, None):
                outbox.put(work(job))
                if outbox is ended and job.submission.cache:
                    job.submission.cache.unlink(missing_ok=True)
        except BaseException as error:
            ended.put(error)

    def next_ended() -> Judged | Unjudged:
        if isinstance(item := ended.get(), BaseException):
            raise item
        return item

    stages: list[Any] = [(compiler, to_compile, to_judge) for compiler in compilers]
    stages += [(judge, to_judge, ended) for judge in judges]
    for stage in stages:  # Not a pool, whose threads Ctrl-C would have to wait for.
        threading.Thread(target=serve, args=stage, daemon=True).start()
    in_hand = 0
    with tempfile.TemporaryDirectory(prefix="kernelcup-", ignore_cleanup_errors=True) as caches:
        for number, job in enumerate(jobs):
            if compilers and _builds(job.submission):
                # Its own cache, since entries often give their extensions the same name.
                own = dataclasses.replace(job.submission, cache=Path(caches, f"{number}.ahead"))
                to_compile.put(dataclasses.replace(job, submission=own))
            else:
                to_judge.put(job)
            in_hand += 1
            while in_hand >= 2 * len(stages) or not ended.empty():
                in_hand -= 1
                yield next_ended()
        for _ in range(in_hand):
            yield next_ended()
    for _, inbox, _ in stages:
        inbox.put(None)


def _builds(submission: Submission) -> bool:
    texts = submission.name, submission.source, *map(str, submission.files.items())
    return any(map(_BUILDS.search, texts))

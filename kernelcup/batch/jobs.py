"""Reads the entries one at a time, each with its problem."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelcup.batch.ledger import Outcome
from kernelcup.batch.pairing import Pair
from kernelcup.entries.neighbours import with_neighbours
from kernelcup.entries.sources import staged_modules
from kernelcup.errors import UsageError
from kernelcup.problem import Problem, load_problem
from kernelcup.result import Status
from kernelcup.submission import Submission


@dataclass(frozen=True)
class Job:
    entry: str
    digest: str
    problem: Problem
    submission: Submission


@dataclass(frozen=True)
class Unjudged:
    """Through no fault of the entry's. It is not written down, so the next run tries again."""

    entry: str
    why: str


def read_jobs(
    pairs: Sequence[Pair], entries: Path, settings: str
) -> Iterator[Job | Outcome | Unjudged]:
    """A file that cannot be read has its outcome already. `settings` goes into each digest."""
    load = functools.lru_cache(1)(load_problem)
    for entry, place, why_unpaired in pairs:
        try:
            if place is None:
                raise UsageError(why_unpaired)
            problem = load(place)
        except UsageError as error:
            yield Unjudged(entry, str(error))
            continue
        try:
            submission = _read_entry(entries / entry, problem)
        except UsageError as error:
            yield Outcome(entry, problem.name, _digest(str(error)), Status.ERROR, str(error))
            continue
        baseline = problem.baseline_entry and problem.baseline_entry.read_bytes()
        digest = _digest(settings, problem.version, baseline, submission.source, submission.files)
        yield Job(entry, digest, problem, submission)


def reference_of(problem: Problem) -> Submission:
    """What speed-ups are measured against: the problem's baseline, or else its `ref_kernel`."""
    if problem.baseline_entry:
        return _read_entry(problem.baseline_entry, problem)
    return Submission("ref_kernel.py", "from reference import ref_kernel as custom_kernel\n")


def _read_entry(path: Path, problem: Problem) -> Submission:
    submission, _ = with_neighbours(Submission.read(path), staged_modules(problem))
    return dataclasses.replace(submission, folder=None)


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

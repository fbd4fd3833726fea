"""Runs the judge for the board: new submissions, and stored ones again."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kernelcup import shipped
from kernelcup.board.store import Store, new_run, new_uid
from kernelcup.entries import library
from kernelcup.judge import Options, Progress, Session
from kernelcup.problem import Problem
from kernelcup.result import Result
from kernelcup.submission import Submission

MAX_SITTING = 6
"""Files timed side by side at most: each holds a process and its share of the card's memory."""

OnProgress = Callable[[Progress], None] | None


@dataclass(frozen=True)
class Candidate:
    user: str
    submission: Submission
    entry_id: int | None = None
    """Set if it is already stored, and only gains a run."""


@dataclass(frozen=True)
class Judged:
    candidate: Candidate
    result: Result
    sitting: str
    """An id that files share if they were timed together, with their calls interleaved."""
    library: dict[str, bytes]


def sittings(candidates: Sequence[Candidate]) -> Iterator[Sequence[Candidate]]:
    return (candidates[i : i + MAX_SITTING] for i in range(0, len(candidates), MAX_SITTING))


def judge_together(
    problem: Problem, candidates: Sequence[Candidate], options: Options, progress: OnProgress = None
) -> list[Judged]:
    """One run for all of them, on the same inputs and with their calls alternating."""
    with Session(problem, options, progress) as session:
        return judge_in(session, candidates)


def judge_in(session: Session, candidates: Sequence[Candidate]) -> list[Judged]:
    installed = library.read(shipped.LIBRARY)
    # With no folder a file imports only the neighbours that are stored with it.
    submissions = [
        dataclasses.replace(library.completed(candidate.submission, installed), folder=None)
        for candidate in candidates
    ]
    results = session.evaluate(submissions)
    sitting = new_uid()
    return [
        Judged(each, result, sitting, library.used(ran, installed, result.library_files))
        for each, ran, result in zip(candidates, submissions, results, strict=True)
    ]


def record(store: Store, problem: Problem, judged: Sequence[Judged]) -> list[int]:
    """Stores them all or none, and returns their ids."""
    ids = []
    with store.database.write():
        for each in judged:
            entry_id = each.candidate.entry_id or store.add_submission(
                problem, each.candidate.user, each.candidate.submission
            )
            store.add_library(entry_id, each.library)
            store.add_run(entry_id, new_run(problem, each.result, each.sitting))
            ids.append(entry_id)
    return ids

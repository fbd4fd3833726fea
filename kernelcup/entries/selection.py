"""Which entries to judge: the shipped ones, the stored ones that are due, those that can run."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from kernelcup import shipped
from kernelcup.board import names, ranking
from kernelcup.board.model import Entry
from kernelcup.board.reader import find_problem
from kernelcup.board.store import Store
from kernelcup.entries.judging import Candidate
from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import describe_device
from kernelcup.problem import Problem
from kernelcup.result import Device, Mode, Timer
from kernelcup.submission import Submission

Work = list[tuple[Problem, list[Candidate]]]
OnSkip = Callable[[str, str], None]
"""Is told what was left out, and why."""

_described = functools.cache(describe_device)


def shipped_candidates(problem: Problem) -> list[Candidate]:
    """A built-in problem's entries, or the baseline that any other problem names."""
    ours = shipped.our_entry(problem.folder.name)
    users = {
        path: names.OUR_USER if path == ours else names.shipped_user(path.stem)
        for path in shipped.entries(problem.folder.name)
        if not path.name.startswith("_")
    }
    if problem.baseline and problem.baseline_entry:
        users[problem.baseline_entry] = names.shipped_user(problem.baseline)
    return [Candidate(user, Submission.read(path)) for path, user in users.items()]


def shipped_work(store: Store, wanted: str | None, device: str, skip: OnSkip) -> Work:
    """The shipped entries of one problem, or of all, that `device` can run."""
    work = []
    for name in [wanted] if wanted else shipped.problem_names():
        problem = find_problem(store, name)
        candidates = shipped_candidates(problem)
        if wanted and not candidates:
            raise UsageError(f"no entries are shipped for {problem.name}; name a file")
        work.append((problem, _runnable(candidates, problem, device, skip)))
    return work


def rejudge_work(
    store: Store, wanted: str | None, ids: Sequence[int], every: bool, device: str, skip: OnSkip
) -> Work:
    """The entries `ids`, or else the outdated ones of one problem or of all."""
    chosen = list(store.entries(list(ids)))
    for entry in chosen:
        check_rankable(entry)
    stored = chosen or ranking.boards(store)
    work = []
    for name in [wanted] if wanted else dict.fromkeys(each.problem for each in stored):
        try:
            problem = find_problem(store, name)
        except ProblemError as error:
            if wanted or ids:
                raise
            skip(name, str(error))
            continue
        if strays := [entry.id for entry in chosen if wanted and entry.problem != problem.name]:
            raise UsageError(f"submission {strays[0]} is not for {problem.name}")
        own = [entry.id for entry in chosen if entry.problem == problem.name]
        candidates = _stored_candidates(store, own or outdated(store, problem, every=every), skip)
        work.append((problem, _runnable(candidates, problem, device, skip)))
    return work


def outdated(store: Store, problem: Problem, *, every: bool = False) -> list[int]:
    """The entries with a leaderboard run, but only on other versions or by release 0.1's timer.

    `every` adds those that are up to date. An upload that was only tested is never among them.
    """
    with store.database.read() as db:
        query = """SELECT submission_id FROM runs JOIN boards ON boards.id = board_id
                   JOIN submissions ON submissions.id = submission_id
                   WHERE boards.problem = ? AND mode = ? AND disqualified = ''
                   GROUP BY submission_id HAVING NOT max(version = ? AND timer != ?) OR ?"""
        values = (problem.name, Mode.LEADERBOARD, problem.version, Timer.RUNNER, every)
        return [row[0] for row in db.execute(query, values)]


def check_rankable(entry: Entry) -> None:
    """A rejudge must not put on the board what its author sent only to be tested or timed."""
    if not any(run.result.mode is Mode.LEADERBOARD for run in entry.runs):
        raise UsageError(f"submission {entry.id} has had no leaderboard run, so it is not rejudged")


def unmet_need(submission: Submission, device: Device) -> str | None:
    """Why a line `#!KERNELCUP needs cuda` or `needs sm_90` rules this device out, if it does."""
    for need in submission.needs:
        if need not in (device.type, device.arch):
            here = "a CPU" if device.type == "cpu" else device.arch
            return f"it needs {'a CUDA device' if need == 'cuda' else need}, and this is {here}"
    return None


def _runnable(
    candidates: Iterable[Candidate], problem: Problem, device: str, skip: OnSkip
) -> list[Candidate]:
    kept = []
    for candidate in candidates:
        submission = candidate.submission
        # Describing a device takes seconds, and most entries need nothing.
        if submission.needs and (reason := unmet_need(submission, _described(device))):
            skip(f"{submission.name} for {problem.name}", reason)
        else:
            kept.append(candidate)
    return kept


def _stored_candidates(store: Store, ids: list[int], skip: OnSkip) -> Iterator[Candidate]:
    for entry in store.entries(ids):
        if store.blob(entry.source_sha256) is None:
            skip(f"submission {entry.id}", "it was imported without its source")
        else:
            yield Candidate(entry.user, store.submission(entry), entry.id)

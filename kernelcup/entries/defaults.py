"""Which file runs on which problem, where a command names only one of them, or neither."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kernelcup import handout, shipped
from kernelcup.errors import ProblemError, UsageError
from kernelcup.problem import Problem, load_problem
from kernelcup.submission import Submission

_LOCAL = Path("submission.py")


class Choice(NamedTuple):
    problem: Problem
    submission: Submission
    why_ours: str = ""
    """Set if one of our files runs in place of the user's."""


def read_submission(file: Path) -> Submission:
    if str(file).lower() in shipped.problem_names() and not file.is_file():
        raise UsageError(f"{file} is a problem, not a file: choose it with -p {file}")
    return Submission.read(file)


def read_rival(problem: Problem, path: Path) -> Submission:
    """A file, or else `baseline` or a shipped entry's name."""
    named = {entry.stem: entry for entry in shipped.entries(problem.name)}
    if problem.baseline_entry:
        named["baseline"] = problem.baseline_entry
    if not path.exists() and not path.suffix and str(path) not in named:
        raise UsageError(f"--vs {path}: no such file, nor an entry among {sorted(named)}")
    return Submission.read(path if path.exists() else named.get(str(path), path))


def problem_for(
    submission: Submission, flag: str | None, find: Callable[[str], Problem] = load_problem
) -> Problem:
    if flag or not (named := handout.named_problem(submission)):
        return find(flag or shipped.DEFAULT_PROBLEM)
    try:
        return find(named)
    except ProblemError as error:
        source = f"the #!POPCORN line of {submission.name} names it, and -p overrides that"
        raise ProblemError(f"{error} ({source})") from None


def choose(file: Path | None, flag: str | None) -> Choice:
    """With no file: ./submission.py, or our entry if that is missing or for another problem."""
    if file:
        submission = read_submission(file)
        return Choice(problem_for(submission, flag), submission)
    local = Submission.read(_LOCAL) if _LOCAL.is_file() else None
    if local and not flag:
        return Choice(problem_for(local, None), local)
    problem = load_problem(flag or shipped.DEFAULT_PROBLEM)
    named = handout.named_problem(local) if local else None
    if local and (not named or Path(named).name.lower() == problem.name.lower()):
        return Choice(problem, local)
    entry = shipped.our_entry(problem.name) or problem.starter
    if entry is None:
        raise UsageError(f"there is no submission.py for {problem.name} here; name a file")
    why = f"./submission.py is for {named}" if local else "there is no ./submission.py"
    return Choice(problem, Submission.read(entry), why)

"""Flags that several commands take, and how FILE and -p choose each other."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import handout, shipped
from kernelcup.cli import hints
from kernelcup.cli.terminal import console, plain
from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import Sampling
from kernelcup.problem import Problem, load_problem
from kernelcup.submission import Submission

FileArgument = Annotated[
    Path | None,
    typer.Argument(metavar="FILE", help="Default: ./submission.py, else our own entry."),
]
CasesFlag = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="SPEC", help="This case, as 'n: 48', in place of the usual."),
]
ProblemFlag = Annotated[
    str | None,
    typer.Option(
        "--problem",
        "-p",
        metavar="P",
        help="A built-in name or a problem folder. Default: the file's #!POPCORN line, else eigh.",
        autocompletion=shipped.problem_names,
    ),
]
DeviceFlag = Annotated[
    str, typer.Option("--device", metavar="D", help="auto, cpu, cuda or cuda:N.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document, nothing else.")]


def _number(name: str, text: str, metavar: str) -> object:
    return typer.Option(name, help=text, metavar=metavar)


BudgetFlag = Annotated[float, _number("--budget", "Seconds to spend on each ranked case.", "S")]
PrecisionFlag = Annotated[
    float, _number("--precision", "Stop early once the interval is within this share.", "SHARE")
]
MinCallsFlag = Annotated[int, _number("--min-calls", "Timed calls for each case, at least.", "N")]
MaxCallsFlag = Annotated[
    int | None,
    _number("--max-calls", f"Timed calls at most. Default: {Sampling.max_calls}.", "N"),
]
TimeoutFlag = Annotated[
    float | None, _number("--timeout", "Seconds in the file, each phase. Default: task.yml's.", "S")
]
MemoryFlag = Annotated[int, _number("--max-memory", "Host memory in the sandbox.", "MB")]
ProcessesFlag = Annotated[
    int, _number("--max-processes", "Processes and threads in the sandbox.", "N")
]
FileSizeFlag = Annotated[int, _number("--max-file", "Files written in the sandbox.", "MB")]
LogSizeFlag = Annotated[float, _number("--max-log", "Printed output.", "MB")]
OutputSizeFlag = Annotated[float, _number("--max-output", "One call's output.", "MB")]


def sampling(budget_s: float, precision: float, min_calls: int, max_calls: int | None) -> Sampling:
    """A bound that was given moves the other's default out of its way."""
    if max_calls is None:
        max_calls = max(Sampling.max_calls, min_calls)
    return Sampling(budget_s, precision, min(min_calls, max_calls), max_calls)


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes round the imports of what an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{error.name} is not installed: install kernelcup with its `{extra}` extra, as in"
            f" `pip install '.[{extra}]'` from a checkout"
        ) from None


def read_submission(file: Path) -> Submission:
    if str(file).lower() in shipped.problem_names() and not file.is_file():
        raise UsageError(f"{file} is a problem, not a file: choose it with -p {file}")
    return Submission.read(file)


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


def choose(
    file: Path | None, flag: str | None, *, quiet: bool = False
) -> tuple[Problem, Submission]:
    """With no FILE: ./submission.py, or our entry if that is missing or for another problem."""
    if file:
        submission = read_submission(file)
        return problem_for(submission, flag), submission
    local = Submission.read(Path("submission.py")) if Path("submission.py").is_file() else None
    if local and not flag:
        return problem_for(local, None), local
    problem = load_problem(flag or shipped.DEFAULT_PROBLEM)
    named = handout.named_problem(local) if local else None
    if local and (not named or Path(named).name.lower() == problem.name.lower()):
        return problem, local
    entry = shipped.our_entry(problem.name) or problem.starter
    if entry is None:
        raise UsageError(f"there is no submission.py for {problem.name} here; name a file")
    if not quiet:  # It is often called submission.py too, and would pass for the user's own.
        why = f"./submission.py is for {named}" if local else "there is no ./submission.py"
        notice = plain(f"{why}, so this is {hints.short(entry)}")
        console(stderr=True).print(notice, style="yellow", soft_wrap=True)
    return problem, Submission.read(entry)

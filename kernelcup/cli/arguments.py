"""Flags that several commands take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from kernelcup import shipped
from kernelcup.cli import hints
from kernelcup.cli.terminal import console, plain
from kernelcup.entries import defaults
from kernelcup.errors import UsageError
from kernelcup.judge import Sampling
from kernelcup.problem import Problem
from kernelcup.result import Timer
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
TimerFlag = Annotated[
    Timer | None,
    typer.Option(
        "--timer",
        case_sensitive=False,
        metavar="NAME",
        help="judge or portable. Default: portable on ROCm, WSL2, MPS and drivers before 555.",
    ),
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


def choose(file: Path | None, flag: str | None) -> tuple[Problem, Submission]:
    problem, submission, why_ours = defaults.choose(file, flag)
    if why_ours and submission.path:  # It is often a submission.py too, and would pass for theirs.
        notice = plain(f"{why_ours}, so this is {hints.short(submission.path)}")
        console(stderr=True).print(notice, style="yellow", soft_wrap=True)
    return problem, submission

"""`kernelcup new`: a starter, or a new problem."""

from pathlib import Path
from typing import Annotated

import typer

from kernelcup.cli import hints
from kernelcup.cli.terminal import console, plain
from kernelcup.errors import UsageError
from kernelcup.problem import load_problem
from kernelcup.tools import scaffold


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="PROBLEM", help="Write a starter for this problem.")
    ] = None,
    problem: Annotated[
        Path | None, typer.Option("--problem", metavar="NAME", help="Write a new problem's folder.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The starter. Default: submission.py.")
    ] = None,
    cuda: Annotated[bool, typer.Option("--cuda", help="A starter in CUDA C++.")] = False,
) -> None:
    """Write a starter for a problem, or a working folder for a new one. Overwrites nothing."""
    if name and not problem:
        written = output or Path("submission.cu" if cuda else "submission.py")
        if cuda and written.suffix.lower() != ".cu":
            raise UsageError(f"an entry in CUDA C++ is known by its suffix: {written} needs .cu")
        scaffold.write_starter(load_problem(name), written)
        then = ["eval", str(written), "-p", name]
    elif problem and not (name or output or cuda):
        scaffold.write_problem(written := problem)
        then = ["problems", str(problem), "--check"]
    else:
        raise UsageError("give either `new PROBLEM [--cuda] [-o FILE]` or `new --problem NAME`")
    console().print(plain(f"wrote {written}; next: {hints.command(*then)}"), soft_wrap=True)

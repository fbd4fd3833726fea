"""`kernelcup problems`: list the built-in problems, or describe one."""

from typing import Annotated, Any

import typer
from rich.text import Text

from kernelcup import shipped
from kernelcup.cli.arguments import DeviceFlag, JsonFlag
from kernelcup.cli.board_tables import new_table
from kernelcup.cli.check import run_check
from kernelcup.cli.labels import label_cases
from kernelcup.cli.terminal import console, plain, print_json
from kernelcup.errors import UsageError
from kernelcup.problem import Problem, load_problem


def command(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="PROBLEM",
            help="A built-in name or a folder.",
            autocompletion=shipped.problem_names,
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Test that its checker fails what is wrong.")
    ] = False,
    device: DeviceFlag = "auto",
    as_json: JsonFlag = False,
) -> None:
    """List the built-in problems, or describe one."""
    if check:
        if not name:
            raise UsageError("--check needs a problem: kernelcup problems PROBLEM --check")
        run_check(load_problem(name), device, as_json)
    elif name and as_json:
        print_json(_as_json(load_problem(name)))
    elif name:
        _describe(load_problem(name))
    elif as_json:
        print_json([_as_json(load_problem(each)) for each in shipped.problem_names()])
    else:
        _list([load_problem(each) for each in shipped.problem_names()])


def _as_json(problem: Problem) -> dict[str, Any]:
    return {
        "name": problem.name,
        "version": problem.version,
        "description": problem.description,
        "ranking_by": problem.ranking_by,
        "baseline": problem.baseline,
        **problem.gpu.public(),
        "cpu": problem.cpu.public(),
    }


def _list(problems: list[Problem]) -> None:
    table = new_table("problem", ">tests", ">ranked", "task")
    for problem in problems:
        opening = " ".join(problem.description.partition("\n\n")[0].split()).partition(". ")[0]
        counts = len(problem.gpu.tests), len(problem.gpu.benchmarks)
        table.add_row(problem.name, *map(str, counts), plain(opening.rstrip(".")))
    console().print(table)


def _describe(problem: Problem) -> None:
    out = console()
    out.print(Text.assemble((plain(problem.name), "bold"), f", version {problem.version}\n"))
    out.print(plain(problem.description), soft_wrap=True)
    labels = label_cases(problem.gpu.benchmarks)
    out.print(Text(f"\nranked by {problem.ranking_by}: {labels.heading}", "bold"))
    for row in labels.rows:
        out.print(f"  {row}")
    out.print()
    for where, cases in (("a GPU", problem.gpu), ("the CPU", problem.cpu)):
        counts = f"{len(cases.tests)} tests, {len(cases.benchmarks)} ranked"
        hidden = f", {len(cases.hidden)} hidden" if cases.hidden else ""
        out.print(f"cases on {where}: {counts}, {len(cases.sweep)} in the sweep{hidden}")
    for role, path in (("starter", problem.starter), ("baseline", problem.baseline_entry)):
        if path:
            out.print(plain(f"{role}: {path}"), soft_wrap=True)

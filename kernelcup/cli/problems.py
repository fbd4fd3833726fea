"""`kernelcup problems`: list the built-in problems, or describe one."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from rich.text import Text

from kernelcup import records, shipped
from kernelcup.cli.arguments import DeviceFlag, JsonFlag
from kernelcup.cli.board_arguments import ServerFlag, TokenFlag
from kernelcup.cli.board_tables import new_table
from kernelcup.cli.check import run_check
from kernelcup.cli.labels import label_cases
from kernelcup.cli.terminal import console, plain, print_json
from kernelcup.errors import UsageError
from kernelcup.problem import Problem, load_problem
from kernelcup.server.info import ProblemInfo
from kernelcup.spec import Spec
from kernelcup.units import format_moment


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
    server: ServerFlag = None,
    token: TokenFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the built-in problems or a server's, or describe one."""
    if server and check:
        raise UsageError("--check does not go with --server; `kernelcup fetch` the problem first")
    if server:
        _on_server(server, token, name, as_json)
    elif check:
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


def _on_server(server: str, token: str | None, name: str | None, as_json: bool) -> None:
    from kernelcup.server.client import RemoteReader

    remote = RemoteReader(server, token)
    problems = [remote.problem(name)] if name else remote.competition().problems
    if as_json:
        print_json(records.to_json(problems[0] if name else problems))
        return
    if name:
        _print_statement(problems[0], problems[0].benchmarks)
    table = new_table("problem", "GPUs", "deadline (UTC)", "task")
    for each in problems:
        deadline = format_moment(each.deadline) if each.deadline else "none"
        deadline += ", extended" * each.is_extended + ", passed" * each.is_over
        cells = each.name, ", ".join(each.gpus), deadline, _first_sentence(each.description)
        table.add_row(*map(plain, cells))
    console().print(table if problems else "No problem has opened yet.")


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
        counts = len(problem.gpu.tests), len(problem.gpu.benchmarks)
        table.add_row(problem.name, *map(str, counts), plain(_first_sentence(problem.description)))
    console().print(table)


def _first_sentence(text: str) -> str:
    return " ".join(text.partition("\n\n")[0].split()).partition(". ")[0].rstrip(".")


def _print_statement(problem: Problem | ProblemInfo, benchmarks: Sequence[Spec]) -> None:
    out = console()
    out.print(Text.assemble((plain(problem.name), "bold"), f", version {problem.version}\n"))
    out.print(plain(problem.description), soft_wrap=True)
    labels = label_cases(benchmarks)
    out.print(Text(f"\nranked by {problem.ranking_by}: {labels.heading}", "bold"))
    for row in labels.rows:
        out.print(f"  {row}")
    out.print()


def _describe(problem: Problem) -> None:
    _print_statement(problem, problem.gpu.benchmarks)
    out = console()
    for where, cases in (("a GPU", problem.gpu), ("the CPU", problem.cpu)):
        counts = f"{len(cases.tests)} tests, {len(cases.benchmarks)} ranked"
        hidden = f", {len(cases.hidden)} hidden" if cases.hidden else ""
        out.print(f"cases on {where}: {counts}, {len(cases.sweep)} in the sweep{hidden}")
    for role, path in (("starter", problem.starter), ("baseline", problem.baseline_entry)):
        if path:
            out.print(plain(f"{role}: {path}"), soft_wrap=True)

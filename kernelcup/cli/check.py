"""`kernelcup problems P --check`."""

import typer
from rich.text import Text

from kernelcup import records
from kernelcup.cli.labels import case_table, label_cases
from kernelcup.cli.terminal import console, live_progress, plain, print_json
from kernelcup.judge import Options, Session
from kernelcup.problem import Problem
from kernelcup.result import Kind

_FAULTS = {
    "reference": "the reference does not pass",
    "seeds": "another seed gives the same input",
    "zeros": "an output of zeros passes",
    "stale": "the output for another seed passes",
    "nan": "an output of NaN passes",
    "perturbed": "an output that is off by 10%, or in integers by 1, passes",
}


def run_check(problem: Problem, device: str, as_json: bool) -> None:
    with live_progress() as progress, Session(problem, Options(device=device), progress) as session:
        cases = session.check_problem()
    passed = all(case.passed for case in cases)
    if as_json:
        head = {"schema": 1, "problem": problem.name, "passed": passed}
        print_json(head | {"cases": records.to_json(cases)})
        raise typer.Exit(0 if passed else 1)
    out, faults = console(), []
    for kind in (Kind.TEST, Kind.BENCHMARK):
        own = [case for case in cases if case.kind is kind]
        labels = label_cases([case.spec for case in own])
        table = case_table(f"{kind}: {labels.heading}", *_FAULTS)
        for label, case in zip(labels.rows, own, strict=True):
            bad = Text("weak", "yellow") if case.passed else Text("FAIL", "bold red")
            cells = {name: Text("ok") if held else bad for name, held in case.checks.items()}
            if case.caught_error and case.checks["perturbed"]:
                cells["perturbed"] = Text(f"{case.caught_error:.0e}")
            table.add_row(label, *(cells.get(name, "") for name in _FAULTS))
            for name in (name for name, held in case.checks.items() if not (held or case.passed)):
                faults.append(f"{label.strip()}: {_FAULTS[name]}\n{case.message}".strip())
        if own:
            out.print(table, "")
    out.print(Text("perturbed: the least relative error that fails", "dim"))
    out.print(Text("weak: allowed in a test, which may be degenerate", "dim"))
    for fault in faults:
        out.print(plain(fault), soft_wrap=True)
    out.print(Text("passed", "green") if passed else Text("failed", "bold red"))
    raise typer.Exit(0 if passed else 1)

"""`kernelcup profile`: where a file's time goes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from kernelcup import records
from kernelcup.cli import arguments as flags
from kernelcup.cli.import_failure import reporting_import_failure
from kernelcup.cli.labels import case_table
from kernelcup.cli.report import roofline_share
from kernelcup.cli.terminal import console, live_progress, plain, print_json, status_text
from kernelcup.files import check_writable, replace_file
from kernelcup.judge import Limits, Options, Sampling
from kernelcup.result import Device, Status
from kernelcup.spec import format_spec, parse_spec
from kernelcup.tools import nsight
from kernelcup.tools.profile import CaseProfile, profile
from kernelcup.units import format_time

_SHOWN_KERNELS, _SHOWN_GAPS, _NAME_WIDTH = 15, 3, 50
_HEADINGS = {
    "sm_percent": "SM%",
    "tensor_percent": "tensor%",
    "dram_percent": "DRAM%",
    "l2_hit_percent": "L2 hit%",
    "occupancy_percent": "occ%",
    "registers": "regs",
    "shared_bytes": "shared",
}


def command(
    file: flags.FileArgument = None,
    problem_name: flags.ProblemFlag = None,
    case: flags.CasesFlag = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Chrome trace, for Perfetto.")
    ] = None,
    ncu: Annotated[bool, typer.Option("--ncu", help="Add Nsight Compute's main figures.")] = False,
    device: flags.DeviceFlag = "auto",
    as_json: flags.JsonFlag = False,
    budget: flags.BudgetFlag = 0.5,
    timeout: flags.TimeoutFlag = None,
) -> None:
    """Show each ranked case's kernels, idle gaps and share of the roofline."""
    problem, submission = flags.choose(file, problem_name)
    options = Options(
        cases=tuple(map(parse_spec, case or ())),
        device=device,
        sampling=Sampling(budget_s=budget),
        limits=Limits(timeout_s=timeout),
    )
    if trace:
        check_writable(trace)
    with reporting_import_failure(as_json), live_progress() as progress:
        made = profile(problem, submission, options, progress, trace=bool(trace), ncu=ncu)
    if trace:
        replace_file(trace, json.dumps(made.trace))
    if as_json:
        failed = (each.judged.status for each in made.cases if not each.timeline)
        head = {"schema": 1, "problem": problem.name, "file": submission.name}
        cases = [_as_json(each, made.device) for each in made.cases]
        status, described = next(failed, Status.PASSED), records.to_json(made.device)
        print_json(head | {"status": status, "device": described, "cases": cases})
    else:
        out = console()
        out.print(plain(f"{submission.name} on {problem.name}, {made.device.name}"))
        for each in made.cases:
            out.print()
            print_case(out, each, made.device)
    if not made.passed:
        raise typer.Exit(1)


def _as_json(case: CaseProfile, device: Device) -> dict[str, Any]:
    return case.to_json() | {
        "roofline_share": roofline_share(case.judged, device),
        "counters": records.to_json(case.counters),
    }


def print_case(out: Console, case: CaseProfile, device: Device) -> None:
    judged, timeline = case.judged, case.timeline
    out.print(Text(plain(format_spec(judged.spec)), "bold"))
    if timeline is None or judged.time_s is None:
        out.print(status_text(judged.status) + Text(plain(f": {judged.message}")), soft_wrap=True)
        return
    rows = [(_cut(k.name), k.time_s, str(k.launches)) for k in timeline.kernels[:_SHOWN_KERNELS]]
    if rest := timeline.kernels[_SHOWN_KERNELS:]:
        launches = str(sum(kernel.launches for kernel in rest))
        rows.append((f"{len(rest)} more", sum(kernel.time_s for kernel in rest), launches))
    table = case_table(
        "operator" if device.type == "cpu" else "kernel", "time", "share", "launches"
    )
    waits = {
        "idle between them": timeline.idle_s,
        "host, before the first": timeline.host_before_s,
        "host, after the last": timeline.host_after_s,
        "launch and clock": timeline.launch_s,
    }
    rows += [(name, time_s, "") for name, time_s in waits.items() if time_s > judged.time_s / 1000]
    for name, time_s, launches in rows:
        table.add_row(name, format_time(time_s), f"{time_s / judged.time_s:.1%}", launches)
    out.print(table)
    summary = f"judged {format_time(judged.time_s)}; {case.accounted_share:.0%} accounted for"
    overlap_s = sum(kernel.time_s for kernel in timeline.kernels) - timeline.busy_s
    if overlap_s > judged.time_s / 100:
        summary += f"; kernels overlap for {format_time(overlap_s)}"
    if share := roofline_share(judged, device):
        summary += f"; {share:.1%} of the roofline"
    out.print(summary)
    for gap in timeline.longest_gaps[:_SHOWN_GAPS]:
        if gap.time_s > judged.time_s / 100:
            out.print(f"idle {format_time(gap.time_s)}: {_cut(gap.after)} → {_cut(gap.before)}")
    if case.counters:
        _print_counters(out, case.counters)


def _print_counters(out: Console, counters: Sequence[nsight.Counters]) -> None:
    table = case_table("Nsight Compute", "time", *_HEADINGS.values())
    for each in counters[:_SHOWN_KERNELS]:
        cells = [f"{each.figures[key]:.0f}" if key in each.figures else "" for key in _HEADINGS]
        table.add_row(_cut(each.name), format_time(each.time_s), *cells)
    out.print()
    out.print(table)
    if sum(each.launches for each in counters) >= nsight.MAX_LAUNCHES:
        out.print(f"only the first {nsight.MAX_LAUNCHES} launches were counted")


def _cut(name: str) -> str:
    return plain(name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 1]}…")

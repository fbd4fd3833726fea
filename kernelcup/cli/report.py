"""The table of one run: each case's verdict, gates and time, then the score and the device."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from kernelcup import stats
from kernelcup.board.comparison import Verdict, difference
from kernelcup.cli.labels import case_table, label_cases
from kernelcup.cli.terminal import console, plain, status_text
from kernelcup.result import Case, Device, Kind, Result, Status, Timer
from kernelcup.runner.sandbox.policy import FEATURES
from kernelcup.spec import format_spec
from kernelcup.units import format_compute_units, format_ratio, format_time

_SCORE_NAMES = {"geom": "geometric mean", "mean": "mean", "last": "the last"}
_MAX_FAILURES = 3
_LOG_LINES = 20


def print_report(result: Result, rivals: Sequence[Result] = (), reproduce: str = "") -> None:
    """`rivals` ran beside it, on the same cases. `reproduce` is a command, shown on a failure."""
    out = console()
    out.print(Text(plain(f"{result.file} on {result.problem}"), "bold"))
    for kind in Kind:
        if any(case.kind is kind for case in result.cases):
            out.print()
            out.print(_table(result, rivals, kind))
    if legend := "\n".join(_legend(result, rivals)):
        out.print(Text(f"\n{legend}", "dim"))
    for line in (*_log(result), *_failures(result, reproduce), *_summary(result, rivals)):
        out.print(line, soft_wrap=True)


def describe_device(device: Device) -> str:
    versions = [f"{n} {device.versions[n]}" for n in ("torch", "driver") if n in device.versions]
    units = format_compute_units(device.num_cu, device.type, device.arch)
    return plain(f"{device.name} ({', '.join([device.arch, units, *versions])})")


def roofline_share(case: Case, device: Device) -> float | None:
    """The least time that the case's bytes or flops need at the device's peak, over its time."""
    if not (case.time_s and case.bytes_moved is not None and device.peak_bytes_per_s):
        return None
    as_16_bit = (case.flops or 0) * case.flop_bits / 16
    compute_s = as_16_bit / device.peak_flops_per_s if device.peak_flops_per_s else 0
    return max(case.bytes_moved / device.peak_bytes_per_s, compute_s) / case.time_s


def _revealed(result: Result) -> list[Case]:
    """The cases, with the secret ones filled in if this result has its secret part."""
    hidden = iter(result.secret.cases if result.secret else ())
    return [next(hidden, case) if case.secret else case for case in result.cases]


def _gate_names(result: Result) -> list[str]:
    return list(dict.fromkeys(name for case in result.cases for name in case.gates))


def _table(result: Result, rivals: Sequence[Result], kind: Kind) -> RenderableType:
    rows = [(place, case) for place, case in enumerate(_revealed(result)) if case.kind is kind]
    labels = label_cases([case.spec for _, case in rows])
    gates = _gate_names(result)
    columns: dict[str, Sequence[Text | str]] = {"verdict": [status_text(c.status) for _, c in rows]}
    if gates:
        columns["gates %"] = [_gates(case, gates) for _, case in rows]
    if kind is Kind.BENCHMARK:
        shares = [roofline_share(case, result.device) for _, case in rows]
        columns["time"] = [_time(case, result) for _, case in rows]
        columns["±"] = [_margin(case.estimate) if case.samples_s else "" for _, case in rows]
        if any(shares):
            columns["roof"] = [_percent(share) if share else "" for share in shares]
    for number, rival in enumerate(rivals, 1):
        heading = "vs" if len(rivals) == 1 else f"vs{number}"
        columns[heading] = [_against(case, rival.cases[at : at + 1]) for at, case in rows]

    table = case_table(f"{kind}: {labels.heading}", *columns)
    for (_, case), label, *cells in zip(rows, labels.rows, *columns.values(), strict=True):
        table.add_row(Text("secret" if case.secret and not case.spec else label), *cells)
    return table


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"


def _margin(estimate: stats.Estimate) -> str:
    return _percent(estimate.relative_margin)


def _gates(case: Case, names: Sequence[str]) -> Text:
    shares = [case.gates.get(name) for name in names] if case.gates else []
    return Text("/").join(
        Text("-")
        if share is None
        else Text(
            ">999" if share > 9.99 else f"{100 * share:.0f}",
            "red" if share > 1 else "yellow" if share > 0.8 else "",
        )
        for share in shares
    )


def _time(case: Case, result: Result) -> str:
    mark = "*" if result.timer is Timer.RUNNER and case.is_under_slack else ""
    return mark + format_time(case.time_s) if case.time_s else ""


def _speed_up(ours: stats.Estimate, theirs: stats.Estimate) -> Text:
    ratio = stats.ratio(theirs, ours)
    verdict = difference(theirs, ours, alternated=True).verdict
    style = {Verdict.FASTER: "green", Verdict.SLOWER: "red"}.get(verdict, "")
    return Text(f"{'' if style else '~'}{format_ratio(ratio.value)}", style)


def _against(case: Case, counterpart: Sequence[Case]) -> Text:
    if not counterpart:
        return Text("-")
    if case.samples_s and counterpart[0].samples_s:
        return _speed_up(case.estimate, counterpart[0].estimate)
    return status_text(counterpart[0].status)


def _legend(result: Result, rivals: Sequence[Result]) -> Iterator[str]:
    if gates := _gate_names(result):
        yield plain(f"gates: allowance used by {'/'.join(gates)}")
    if result.timed_cases:
        yield "time: the mean, ± its 95% interval"
    if roofed := [case for case in result.cases if roofline_share(case, result.device)]:
        flops = f"{roofed[0].flop_bits}-bit tensor flops"
        yield f"roof: share of peak bandwidth or of peak {flops}, whichever is more"
    if result.timer is Timer.RUNNER and any(case.is_under_slack for case in result.cases):
        yield "*: shorter than its slack, so only the runner's own clock vouches for it"
    if rivals and result.timed_cases:
        yield "vs: speed-up over the other file; ~ marks no clear difference"


def _log(result: Result) -> Iterator[Text]:
    lines = result.whole_log.splitlines()
    # The stack of a crash or a timeout is in the message already.
    ends = ("Fatal Python error", "Stack (most recent call first)")
    lines = lines[: next((n for n, line in enumerate(lines) if line.startswith(ends)), None)]
    if lines:
        cut = f", the last {_LOG_LINES} lines (--json has more)" if len(lines) > _LOG_LINES else ""
        yield Text(f"\nlog{cut}:", "bold")
        yield from (Text(f"  {plain(line[:300])}") for line in lines[-_LOG_LINES:])


def _failures(result: Result, reproduce: str) -> Iterator[Text]:
    if result.passed:
        return
    failed = [case for case in _revealed(result) if case.status is not Status.PASSED]
    if not failed:
        yield Text.assemble("\n", status_text(result.status), ": ", plain(result.message))
    for case in failed[:_MAX_FAILURES]:
        name = plain(format_spec(case.spec)) or "a secret case"
        yield Text.assemble("\n", status_text(case.status), f" on {name}")
        yield from (Text(f"  {plain(line)}") for line in case.message.splitlines())
    if len(failed) > _MAX_FAILURES:
        yield Text(f"\nand {len(failed) - _MAX_FAILURES} more; --json has every message")
    if reproduce:
        yield Text(f"\nreproduce{' the first' if len(failed) > 1 else ''}:\n  {plain(reproduce)}")


def _summary(result: Result, rivals: Sequence[Result]) -> Iterator[Text]:
    def line(name: str, *parts: Text | str) -> Text:
        return Text.assemble((f"{name:<9}", "bold"), *parts)

    yield Text()
    passed = sum(case.status is Status.PASSED for case in result.cases)
    count = f" ({passed} of {len(result.cases)} cases passed)" if result.cases else ""
    yield line("status", status_text(result.status), count)
    if result.score_s:
        how = f"{_SCORE_NAMES[result.ranking_by]} of {len(result.timed_cases)}"
        score = Text(format_time(result.score_s), "bold")
        yield line("score", score, f" ± {_margin(result.estimate)}, {how}")
    for name, seconds in result.subscores_s.items():
        yield line("", f"{format_time(seconds)}, {plain(name)}")
    for number, rival in enumerate(rivals, 1):
        yield line("vs" if len(rivals) == 1 else f"vs{number}", *_rival_line(result, rival))
    yield line("device", describe_device(result.device))
    if result.device.type == "cpu" and result.timed_cases:
        yield line("", Text("these times are the CPU's, and say nothing of a GPU's", "yellow"))
    if result.timer is Timer.PORTABLE and result.score_s:
        yield line("timer", f"portable, with a slack of {format_time(result.score_slack_s)}")
    if result.isolation:
        yield line("sandbox", f"{len(result.isolation)} of {len(FEATURES)} features in force")
    for warning in result.warnings:
        yield line("warning", Text(plain(warning), "yellow"))


def _rival_line(result: Result, rival: Result) -> Iterator[Text | str]:
    name = plain(rival.file)
    if result.score_s and len(rival.timed_cases) == len(result.timed_cases):
        yield _speed_up(result.estimate, rival.estimate)
        yield f" over {name} ({format_time(rival.estimate.value)})"
    else:
        yield name
    if not rival.passed:
        yield from (", ", status_text(rival.status), ": ", plain(rival.message.partition("\n")[0]))

"""Nsight Compute's main figures for each kernel of one call."""

import csv
import dataclasses
from dataclasses import dataclass

from kernelcup.errors import UsageError
from kernelcup.judge import Options
from kernelcup.problem import Problem
from kernelcup.runner.timeline import short_name
from kernelcup.spec import Spec
from kernelcup.submission import Submission
from kernelcup.tools import vendor

MAX_LAUNCHES = 200
_DURATION = "gpu__time_duration.sum"
_FIGURES = {
    "sm_percent": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "tensor_percent": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "dram_percent": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "l2_hit_percent": "lts__t_sector_hit_rate.pct",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "registers": "launch__registers_per_thread",
    "shared_bytes": "launch__shared_mem_per_block",
}


@dataclass(frozen=True)
class Counters:
    name: str
    time_s: float
    launches: int
    figures: dict[str, float]
    """Means over the launches, weighted by their times. One that a card lacks is left out."""


def find() -> str:
    return vendor.find_program("ncu")


def count(
    program: str, problem: Problem, submission: Submission, spec: Spec, options: Options
) -> tuple[Counters, ...]:
    command = [
        *(program, "--csv", "--page", "raw", "--print-units", "base"),
        *("--clock-control", "none", "--profile-from-start", "off"),
        *("--launch-count", str(MAX_LAUNCHES)),
        *("--metrics", ",".join([_DURATION, *_FIGURES.values()])),
    ]
    options = dataclasses.replace(options, cases=(spec,), call_through="counted")
    result, log = vendor.run_under(command, problem, submission, options)
    counters = read_log(log)
    if not (counters or result.passed):
        raise UsageError(f"ncu gave no figures: {result.message}\n{log[-1000:]}".strip())
    return counters


def read_log(log: str) -> tuple[Counters, ...]:
    launches: dict[str, list[dict[str, str]]] = {}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        if row["ID"] and _number(row.get(_DURATION)):  # The first row holds the units.
            launches.setdefault(short_name(row["Kernel Name"]), []).append(row)
    found = [_add_up(name, rows) for name, rows in launches.items()]
    return tuple(sorted(found, key=lambda counters: -counters.time_s))


def _add_up(name: str, rows: list[dict[str, str]]) -> Counters:
    times_ns = [_number(row[_DURATION]) or 0.0 for row in rows]
    figures = {}
    for figure, metric in _FIGURES.items():
        values = [value for row in rows if (value := _number(row.get(metric))) is not None]
        if len(values) == len(rows):
            weighted = sum(value * time for value, time in zip(values, times_ns, strict=True))
            figures[figure] = weighted / sum(times_ns)
    return Counters(name, sum(times_ns) * 1e-9, len(rows), figures)


def _number(cell: str | None) -> float | None:
    digits = (cell or "").replace(",", "")
    return float(digits) if digits[:1].isdigit() else None

"""Runs compute-sanitizer's tools on small cases, and sums their findings up by source line."""

import dataclasses
import enum
import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelcup.entries.sources import find_sources, staged_modules
from kernelcup.errors import UsageError
from kernelcup.judge import Options, Progress
from kernelcup.problem import Problem
from kernelcup.result import Status
from kernelcup.runner.timeline import short_name
from kernelcup.spec import Spec
from kernelcup.submission import Submission
from kernelcup.tools import vendor

_SMALL_CASES = 4
_MAX_REPORTS = 1000
_PLACE = re.compile(
    r"\bat (?P<function>.+?)\+0x[0-9a-f]+(?: in (?P<file>.+?):(?P<line>\d+))?(?: \[.*)?$", re.M
)


class Tool(enum.StrEnum):
    MEMCHECK = "memcheck"
    RACECHECK = "racecheck"
    INITCHECK = "initcheck"
    SYNCCHECK = "synccheck"


@dataclass(frozen=True)
class Finding:
    what: str
    function: str
    file: str
    line: int | None
    """None, like an empty `file`, for code that was compiled without line information."""
    count: int
    example: str
    """The first report, in the tool's words."""


@dataclass(frozen=True)
class Sanitized:
    tool: Tool
    status: Status
    """The judge's verdict on the run under the tool."""
    message: str
    findings: tuple[Finding, ...]
    note: str = ""

    @property
    def clean(self) -> bool:
        return self.status is Status.PASSED and not self.findings


def small_cases(problem: Problem) -> tuple[Spec, ...]:
    """A spread of the tests that are small enough for a CPU."""
    specs = problem.cpu.tests or problem.cpu.benchmarks
    return specs[:: -(-len(specs) // _SMALL_CASES)]


def sanitize(
    problem: Problem,
    submission: Submission,
    tools: Sequence[Tool],
    options: Options,
    progress: Callable[[Progress], None] | None = None,
) -> list[Sanitized]:
    program = vendor.find_program("compute-sanitizer")
    cases = options.cases or small_cases(problem)
    options = dataclasses.replace(options, cases=cases, call_through="fenced")
    unpooled = dataclasses.replace(submission, environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
    paths, outcomes = _paths_by_name(problem, submission), []
    for tool in tools:
        command = [program, "--tool", tool, "--print-limit", str(_MAX_REPORTS)]
        # Libraries probe the driver with calls that are meant to fail.
        command += ["--show-backtrace", "device", "--report-api-errors", "no"]
        # In torch's pool one tensor's overrun lands in the next, and no tool sees it.
        pooled = tool not in (Tool.MEMCHECK, Tool.INITCHECK)
        run = functools.partial(vendor.run_under, command, problem, options=options)
        result, log = run(submission if pooled else unpooled, progress=progress)
        note = ""
        if not pooled and "captur" in result.message and not read_log(log):
            result, log = run(submission, progress=progress)
            note = "it captures a CUDA graph, which needs torch's pool: small overruns can hide"
        findings = tuple(
            dataclasses.replace(each, file=paths.get(each.file, each.file))
            for each in read_log(log)
        )
        if result.passed and not findings and not says_clean(log):
            raise UsageError(f"{tool} did not report a clean run, nor a fault:\n{log[-1000:]}")
        outcomes.append(Sanitized(tool, result.status, result.message, findings, note))
    return outcomes


def _paths_by_name(problem: Problem, submission: Submission) -> dict[str, str]:
    """The tools name a file without its folder. Where only one can be meant, this gives that."""
    paths = list(find_sources(submission, staged_modules(problem)).files.values())
    paths += [submission.path] if submission.path else []
    counts = Counter(path.name for path in paths)
    return {path.name: str(path) for path in paths if counts[path.name] == 1}


def says_clean(log: str) -> bool:
    """By every count of every summary: racecheck's first is only of the hazards that it shows."""
    counts = re.findall(r"\d+", " ".join(re.findall(r"SUMMARY: (.*)", log)))
    return set(counts) == {"0"}


def read_log(log: str) -> tuple[Finding, ...]:
    """A report is a line at the margin, and the indented lines under it."""
    text = "\n".join(re.findall(r"^========= ?(.*)$", log, re.M))
    examples: dict[tuple[str, str, str, int | None], str] = {}
    counts: Counter[tuple[str, str, str, int | None]] = Counter()
    for report in re.findall(r"^\S.*(?:\n +\S.*)*", text, re.M):
        place = _PLACE.search(report)
        if not (place or re.match(r"Host API|Uninitialized", report)):
            continue
        what = re.split(r" at | of size |\n", report)[0].removeprefix("Error: ").rstrip(".")
        what = re.sub(r"^(Warning: )?Race reported between", r"\1Race on a shared", what)
        function, file, line = place.groups() if place else ("", None, None)
        key = what, short_name(function), file or "", int(line) if line else None
        examples.setdefault(key, report)
        counts[key] += sum(map(int, re.findall(r"\[(\d+) hazards?\]", report))) or 1
    return tuple(Finding(*key, count, examples[key]) for key, count in counts.most_common())

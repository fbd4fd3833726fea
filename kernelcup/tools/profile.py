"""Where a submission's time goes: the judged time of each case, and then its kernels."""

import dataclasses
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelcup import records
from kernelcup.judge import Options, Progress
from kernelcup.problem import Problem
from kernelcup.result import Case, Device, Status
from kernelcup.spec import Spec, format_spec, without_seed
from kernelcup.submission import Submission
from kernelcup.tools import nsight, steering
from kernelcup.tools.bench import LocalBench, ranked_cases
from kernelcup.tools.timeline import Timeline

_TRACED_CALLS = 3


@dataclass(frozen=True)
class CaseProfile:
    judged: Case
    """With no profiler attached."""
    timeline: Timeline | None = None
    counters: tuple[nsight.Counters, ...] = ()

    @property
    def accounted_share(self) -> float | None:
        if self.timeline is None or self.judged.time_s is None:
            return None
        return self.timeline.span_s / self.judged.time_s


@dataclass(frozen=True)
class Profile:
    device: Device
    cases: tuple[CaseProfile, ...]
    trace: dict[str, Any] | None = None

    @property
    def passed(self) -> bool:
        return all(case.timeline for case in self.cases)


def profile(
    problem: Problem,
    submission: Submission,
    options: Options,
    progress: Callable[[Progress], None] = lambda step: None,
    *,
    trace: bool = False,
    ncu: bool = False,
) -> Profile:
    program = nsight.find() if ncu else None
    stand_in = steering.stand_in(problem, submission, "traced")
    with LocalBench(problem, stand_in, options, progress) as bench:
        specs = list(map(without_seed, ranked_cases(problem, options, bench.device)))

        def announce(action: str, index: int) -> None:
            progress(Progress(f"{action}  {format_spec(specs[index])}", index, len(specs)))

        # A profiler slows every later launch of its process, so all timing comes first.
        judged = []
        for index, spec in enumerate(specs):
            announce("timing", index)
            ((_, case),) = bench.run([steering.with_order(spec)], options.sampling)
            judged.append(dataclasses.replace(case, spec=spec))
        cases = []
        for index, case in enumerate(judged):
            announce("tracing", index)
            cases.append(_profile_case(bench, case))
        passing = [each.judged.spec for each in cases if each.timeline]
        events = _chrome_trace(bench, passing) if trace else None
    for index, each in enumerate(cases):
        if program and each.timeline:
            announce("counting", index)
            counters = nsight.count(program, problem, submission, each.judged.spec, options)
            cases[index] = dataclasses.replace(each, counters=counters)
    return Profile(bench.device, tuple(cases), events)


def _profile_case(bench: LocalBench, judged: Case) -> CaseProfile:
    if judged.status is not Status.PASSED:
        return CaseProfile(judged)
    orders = [steering.with_order(judged.spec, trace=None)] * _TRACED_CALLS
    timelines = []
    for _, call in bench.run(orders, None):
        if call.status is not Status.PASSED:
            message = f"under the profiler: {call.message}"
            return CaseProfile(dataclasses.replace(judged, status=call.status, message=message))
        timelines.append(records.from_json(Timeline, steering.answer_in(call)))
    timelines.sort(key=lambda timeline: timeline.span_s)
    return CaseProfile(judged, timelines[_TRACED_CALLS // 2])


def _chrome_trace(bench: LocalBench, specs: Sequence[Spec]) -> dict[str, Any]:
    """One call of each case, under a span that names it."""
    events: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory(prefix="kernelcup-") as folder:
        paths = [Path(folder, f"{index}.json") for index in range(len(specs))]
        orders = [steering.with_order(s, trace=str(p)) for s, p in zip(specs, paths, strict=True)]
        for index, case in bench.run(orders, None):
            if case.status is Status.PASSED:
                own = json.loads(paths[index].read_bytes())["traceEvents"]
                spans = [event for event in own if event.get("ph") == "X"]
                start = min(event["ts"] for event in spans)
                length = max(event["ts"] + event["dur"] for event in spans) - start
                title = {"name": format_spec(specs[index]), "ph": "X", "pid": "cases", "tid": 0}
                events += [title | {"ts": start, "dur": length}, *own]
    return {"traceEvents": events}

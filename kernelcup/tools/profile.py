"""Where a submission's time goes: the judged time of each case, and then its kernels."""

import dataclasses
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelcup import records
from kernelcup.errors import RecordError
from kernelcup.judge import Options, Progress, Session
from kernelcup.judge.requests import Answer, ImportFailed, Request, Want
from kernelcup.problem import Problem
from kernelcup.result import Case, Device, Mode, Status
from kernelcup.runner.timeline import Event, Timeline
from kernelcup.spec import format_spec
from kernelcup.submission import Submission
from kernelcup.tools import nsight


@dataclass(frozen=True)
class CaseProfile:
    judged: Case
    """With no profiler attached."""
    timeline: Timeline | None = None
    counters: tuple[nsight.Counters, ...] = ()

    @property
    def accounted_share(self) -> float | None:
        """No part of the timeline is derived from the judged time, so the two can disagree."""
        if self.timeline is None or not self.judged.time_s:
            return None
        return self.timeline.total_s / self.judged.time_s

    def to_json(self) -> dict[str, Any]:
        return {
            **{key: getattr(self.judged, key) for key in ("spec", "status", "message", "time_s")},
            "accounted_share": self.accounted_share,
            **records.to_json(self.timeline or Timeline()),
        }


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
    options = dataclasses.replace(options, mode=Mode.BENCHMARK)
    with (
        Session(problem, options, progress) as session,
        tempfile.TemporaryDirectory(prefix="kernelcup-") as folder,
    ):
        (result,) = session.evaluate([submission])
        if not result.cases:
            raise ImportFailed(result.message)
        cases = trace_cases(session, submission, result.cases, Path(folder) if trace else None)
        events = _chrome_trace(cases, Path(folder)) if trace else None
    for index, each in enumerate(cases):
        if program and each.timeline:
            progress(Progress(f"counting  {format_spec(each.judged.spec)}", index, len(cases)))
            counters = nsight.count(program, problem, submission, each.judged.spec, options)
            cases[index] = dataclasses.replace(each, counters=counters)
    return Profile(result.device, tuple(cases), events)


def trace_cases(
    session: Session, submission: Submission, judged: Sequence[Case], folder: Path | None = None
) -> list[CaseProfile]:
    """Traces those that passed in a new runner, since a profiler slows its process for good."""
    cases = [CaseProfile(case) for case in judged]
    with session.hold(submission):
        for index, case in enumerate(judged):
            if case.status is Status.PASSED:
                file = str(folder / f"{index}.json") if folder else ""
                answer = session.answer(Request(Want.TRACE, case.spec, trace_file=file))
                cases[index] = _traced(case, answer)
    return cases


def _traced(judged: Case, answer: Answer) -> CaseProfile:
    status, message = answer.case.status, answer.case.message
    if status is Status.PASSED:
        try:
            return CaseProfile(judged, records.from_json(Timeline, answer.findings))
        except RecordError:
            status, message = Status.ERROR, "the runner's timeline is malformed"
    message = f"under the profiler: {message}"
    return CaseProfile(dataclasses.replace(judged, status=status, message=message))


def _chrome_trace(cases: Sequence[CaseProfile], folder: Path) -> dict[str, Any]:
    """One call of each case, under a span that names it."""
    events: list[Event] = []
    for index, case in enumerate(cases):
        if case.timeline:
            own = json.loads((folder / f"{index}.json").read_bytes())
            spans = [event for event in own if event.get("ph") == "X"]
            start = min(event["ts"] for event in spans)
            length = max(event["ts"] + event["dur"] for event in spans) - start
            title = {"name": format_spec(case.judged.spec), "ph": "X", "pid": "cases", "tid": 0}
            events += [title | {"ts": start, "dur": length}, *own]
    return {"traceEvents": events}

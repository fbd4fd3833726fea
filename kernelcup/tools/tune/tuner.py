"""Tunes case by case: screen the candidates with a few calls, then time the best in earnest."""

import ast
import dataclasses
import hashlib
import json
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelcup.board.database import Database
from kernelcup.entries.sources import find_sources, parse, staged_modules
from kernelcup.judge import Progress, Sampling
from kernelcup.judge.requests import Answer, Request, Want
from kernelcup.problem import Problem
from kernelcup.result import Case, Device, Status
from kernelcup.spec import Spec, format_spec, without_seed
from kernelcup.submission import Submission
from kernelcup.tools.tune import table
from kernelcup.tools.tune.journal import Journal, Measurement, Search
from kernelcup.tools.tune.search import Effort, Grid, Point, gains, search
from kernelcup.tuning import Setting

Ask = Callable[[Sequence[Request]], Iterable[tuple[int, Answer]]]
"""Gives each answer with its request's index, as it comes."""


class _Stage(NamedTuple):
    inputs: int
    """Fresh ones for each candidate, and as many outputs checked."""
    sampling: Sampling
    """For each input."""


_STAGES = {
    "screen": _Stage(1, Sampling(budget_s=0.01, min_calls=3, max_calls=7)),
    "final": _Stage(3, Sampling(budget_s=0.03, min_calls=3, max_calls=15)),
}
_FINALISTS = 4
_DROPPED_BEYOND = 1.25


@dataclass(frozen=True)
class TunedCase:
    spec: Spec
    status: Status
    message: str = ""
    table_device: str = ""
    label: str = ""
    """The space's name and the key; empty if the case's call chooses nothing."""
    setting: Setting | None = None
    time_s: float | None = None
    default_s: float | None = None
    legal: int = 0
    """How many settings the space allows."""
    resumed: int = 0
    """How many of the measurements came from the store."""
    wall_s: float = 0.0
    measurements: tuple[Measurement, ...] = ()


def source_digest(problem: Problem, submission: Submission) -> str:
    """Of all that decides a candidate's time, so neither the table nor the file's comments."""
    bare = table.with_table(submission.source, submission.name, {})
    digest = hashlib.sha256(f"{ast.dump(parse(bare, submission.name))} {_STAGES}".encode())
    for path in find_sources(submission, staged_modules(problem)).files.values():
        digest.update(path.read_bytes())
    return digest.hexdigest()


@dataclass
class Tuner:
    problem: Problem
    source_sha256: str
    device: Device
    ask: Ask
    database: Database
    effort: Effort
    fresh: bool = False
    progress: Callable[[Progress], None] = lambda step: None

    def tune(self, specs: Sequence[Spec]) -> list[TunedCase]:
        specs = [without_seed(spec) for spec in specs]
        asked = dict(self.ask([Request(Want.SPACE, spec) for spec in specs]))
        spaces = [asked[index].findings for index in range(len(specs))]
        grids = [space and Grid.from_answer(space) for space in spaces]
        cases: list[TunedCase] = []
        for index, (spec, grid) in enumerate(zip(specs, grids, strict=True)):
            if not grid:
                cases.append(TunedCase(spec, asked[index].case.status, asked[index].case.message))
                continue
            # The table has one setting for a key, which must then be right for all its cases.
            settled = [case.setting for case in cases if case.label == grid.label and case.setting]
            step = Progress(format_spec(spec), index, len(specs))
            cases.append(_CaseSearch(self, spec, grid, step).run(*settled[:1]))
        return cases

    def search_key(self, spec: Spec) -> Search:
        device = self.device
        return Search(
            problem=self.problem.name,
            problem_version=self.problem.version,
            source_sha256=self.source_sha256,
            device=device.name,
            arch=device.arch,
            num_cu=device.num_cu,
            num_chiplets=device.num_chiplets,
            versions=json.dumps(device.versions, sort_keys=True),
            space=self.effort.value,
            spec=format_spec(dict(sorted(spec.items()))),
        )


class _CaseSearch:
    def __init__(self, tuner: Tuner, spec: Spec, grid: Grid, step: Progress) -> None:
        self._tuner, self._spec, self._grid, self._step = tuner, spec, grid, step
        self._journal = Journal(tuner.database, tuner.search_key(spec), fresh=tuner.fresh)
        self._seen: list[Measurement] = []
        self._resumed = 0

    def run(self, settled: Setting | None = None) -> TunedCase:
        started, grid = time.monotonic(), self._grid
        if settled:
            finalists = [tuple(settled.values())]
            finals = self._finals(finalists)
        else:
            finalists, finals = self._search()
        winner = min(finalists, key=finals.__getitem__, default=None)
        default_s = finals.get(grid.default, math.inf)
        if winner is not None and math.isfinite(default_s) and not gains(finals[winner], default_s):
            winner = grid.default
        case = TunedCase(
            self._spec,
            Status.PASSED,
            table_device=grid.device,
            label=grid.label,
            default_s=default_s if math.isfinite(default_s) else None,
            legal=len(grid.points),
            resumed=self._resumed,
            wall_s=round(time.monotonic() - started, 3),
            measurements=tuple(self._seen),
        )
        if winner is not None and math.isfinite(finals[winner]):
            return dataclasses.replace(case, setting=grid.setting(winner), time_s=finals[winner])
        failure = next(made for made in self._seen if made.status is not Status.PASSED)
        cause = "the winner of an earlier case with this key fails" if settled else "none works"
        message = f"{cause}; under {format_spec(failure.setting)}: {failure.message}"
        return dataclasses.replace(case, status=failure.status, message=message)

    def _search(self) -> tuple[list[Point], dict[Point, float]]:
        times = search(self._grid, self._tuner.effort, lambda points: self._times("screen", points))
        ranked = sorted(
            (point for point in times if math.isfinite(times[point])), key=times.__getitem__
        )
        finals: dict[Point, float] = {}
        # More calls can show that all the fastest are wrong at times; the next ones then move up.
        while ranked and math.isinf(min(finals.values(), default=math.inf)):
            limit_s = _DROPPED_BEYOND * times[ranked[0]]
            best = [point for point in ranked[:_FINALISTS] if times[point] <= limit_s]
            default = [self._grid.default] if self._grid.default in ranked else []
            measured = self._finals([*best, *default])
            ranked = [point for point in ranked if point not in measured]
            finals |= measured
        return list(finals), finals

    def _finals(self, points: Sequence[Point]) -> dict[Point, float]:
        points = list(dict.fromkeys(points))
        return dict(zip(points, self._times("final", points), strict=True))

    def _times(self, stage: str, points: Sequence[Point]) -> list[float]:
        settings = [self._grid.setting(point) for point in points]
        new = [setting for setting in settings if not self._journal.find(stage, setting)]
        self._resumed += len(settings) - len(new)
        inputs, sampling = _STAGES[stage]
        requests = [Request(Want.TIME, self._spec, self._grid.label, s, sampling) for s in new]
        turns: list[list[Case]] = [[] for _ in new]
        # In turns, so that a drift of the card's clocks touches all alike.
        for index, answer in self._tuner.ask(requests * inputs):
            (own := turns[index % len(new)]).append(answer.case)
            if len(own) == inputs:
                self._record(_measurement(stage, new[index % len(new)], own))
        made = [found for setting in settings if (found := self._journal.find(stage, setting))]
        self._seen += made
        return [math.inf if each.time_s is None else each.time_s for each in made]

    def _record(self, made: Measurement) -> None:
        self._journal.add(made)
        text = f"{self._step.text}  ({len(self._journal)} measured, {len(self._grid.points)} legal)"
        self._tuner.progress(dataclasses.replace(self._step, text=text))


def _measurement(stage: str, setting: Setting, turns: Sequence[Case]) -> Measurement:
    """A median, so that one stall of the machine does not drop a good candidate."""
    if failed := next((case for case in turns if case.status is not Status.PASSED), None):
        return Measurement(stage, setting, failed.status, failed.message, None, 0)
    times = [case.samples_s for case in turns]
    time_s = statistics.median(times[0] if len(times) == 1 else map(statistics.fmean, times))
    return Measurement(stage, setting, Status.PASSED, "", time_s, sum(map(len, times)))

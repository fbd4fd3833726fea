"""What one submission has done so far in a run, and the `Result` that this adds up to."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelcup import stats
from kernelcup.judge.calibration import Calibration
from kernelcup.judge.contestant import Contestant
from kernelcup.judge.samples import Sample, charged_times
from kernelcup.judge.verdict import Failure
from kernelcup.result import Case, Kind, Result, Secret, Status
from kernelcup.spec import format_spec


@dataclass
class Scorecard:
    contestant: Contestant
    calibration: Calibration | None = None
    status: Status = Status.PASSED
    message: str = ""
    """Of the first failure."""
    failed_case: str = ""
    retired: bool = False
    cases: list[Case] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    library_files: tuple[str, ...] = ()

    def fail(self, failure: Failure, *, secret: Kind | None = None, failed_case: str = "") -> None:
        """`secret` is the kind of the case, if it is a secret one."""
        if self.status is Status.PASSED:
            self.status, self.failed_case = failure.status, failed_case
            self.message = _withheld(failure.status, secret) if secret else failure.message
        if not failure.survivable:
            self.retire()

    def retire(self) -> None:
        self.retired = True
        self.contestant.close()

    def with_times(self, case: Case, timed: Sequence[Sample]) -> Case:
        samples, name = charged_times(timed), format_spec(case.spec)
        assert self.calibration
        mean = stats.mean(samples, self.calibration.offset_error_s)
        if mean.value > 1.01 * statistics.fmean(sample.time_s for sample in timed):
            self.warnings.append(
                f"on '{name}' calls were held up outside their turns, which is counted in the "
                "time; is the machine busy?"
            )
        if throttled := sum(sample.throttled for sample in timed):
            self.warnings.append(
                f"on '{name}' the GPU went on throttling after it had rested, in {throttled} of "
                f"{len(timed)} timed calls"
            )
        return dataclasses.replace(
            case,
            time_s=mean.value,
            low_s=mean.interval[0],
            high_s=mean.interval[1],
            median_s=statistics.median(samples),
            std_s=statistics.stdev(samples),
            slack_s=statistics.fmean(sample.slack_s for sample in timed),
            samples_s=tuple(samples),
            offset_error_s=self.calibration.offset_error_s,
        )

    def result(self, frame: Result, seed: int, reports: dict[str, tuple[int, ...]]) -> Result:
        """`frame` holds what the run's submissions have in common."""
        remote = self.contestant.remote
        if cause := self.contestant.unreachable:
            self.warnings.append(
                f"the judge cannot map the runner's memory ({cause}), so times include a copy of "
                "the output"
            )
        result = dataclasses.replace(
            frame,
            file=remote.stage.submission.name,
            status=self.status,
            message=self.message,
            cases=tuple(_blank(case) if case.secret else case for case in self.cases),
            warnings=(*frame.warnings, *self.warnings),
            isolation=remote.isolation.features if remote.isolation else (),
            library_files=self.library_files,
            log=remote.stage.shorten(str(remote.log.public)),
            secret=Secret(
                seed=seed,
                cases=tuple(case for case in self.cases if case.secret),
                log=remote.stage.shorten(str(remote.log.secret)),
                failed_case=self.failed_case,
            ),
        )
        if not (result.passed and result.timed_cases):
            return result
        score, times = result.estimate, [case.estimate for case in result.timed_cases]
        return dataclasses.replace(
            result,
            score_s=score.value,
            score_low_s=score.interval[0],
            score_high_s=score.interval[1],
            subscores_s={
                name: stats.score([times[index] for index in chosen], result.ranking_by).value
                for name, chosen in reports.items()
            },
        )


def _withheld(status: Status, kind: Kind) -> str:
    if kind is Kind.TEST:
        return f"{status} on a hidden test"
    return f"{status} on a secret case; `kernelcup eval --mode sweep` runs every case it may be"


def _blank(case: Case) -> Case:
    message = "" if case.status is Status.PASSED else _withheld(case.status, case.kind)
    return Case(case.kind, {}, case.status, message, secret=True)

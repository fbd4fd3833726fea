"""What the judge found: the record that tables, JSON, the store and the server all pass around."""

import dataclasses
import enum
from dataclasses import dataclass, field
from typing import Any, Self

from kernelcup import records, stats
from kernelcup.errors import RecordError
from kernelcup.spec import Spec

SCHEMA = 1


class Status(enum.StrEnum):
    PASSED = "passed"
    WRONG = "wrong"
    ERROR = "error"
    TIMEOUT = "timeout"
    REJECTED = "rejected"
    """It broke a rule of timing."""


class Mode(enum.StrEnum):
    DEFAULT = "default"
    """Test, then benchmark."""
    TEST = "test"
    BENCHMARK = "benchmark"
    SWEEP = "sweep"
    LEADERBOARD = "leaderboard"


class Kind(enum.StrEnum):
    TEST = "test"
    SWEEP = "sweep"
    BENCHMARK = "benchmark"


class Timer(enum.StrEnum):
    """Whose clock gave the times. Results of different timers are not ranked together."""

    JUDGE = "judge"
    PORTABLE = "portable"
    """The judge's too, through torch alone, with a far wider slack."""
    RUNNER = "runner"
    """Release 0.1's: the runner's own events, which the judge only audited."""


@dataclass(frozen=True)
class Device:
    """Times are comparable where name, arch, num_cu and num_chiplets agree."""

    name: str
    arch: str
    """Such as sm_90, gfx942 or x86_64."""
    num_cu: int
    """Multiprocessors or compute units; on a CPU, the cores that the run could use."""
    num_chiplets: int = 1
    type: str = "cuda"
    """`cuda` or `cpu`."""
    memory_bytes: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    """Of kernelcup, python, torch and triton, and on a GPU of driver and cuda."""
    clocks: dict[str, int] = field(default_factory=dict)
    """sm_mhz, max_sm_mhz and memory_mhz, where the driver tells."""
    peak_bytes_per_s: float | None = None
    peak_flops_per_s: float | None = None
    """Dense 16-bit tensor-core arithmetic at the highest clock, for architectures we know."""
    target: str = ""
    """The architecture that KERNELCUP_TARGET held the library to. `name` then ends in it too."""


@dataclass(frozen=True)
class Case:
    """One case's verdict. The timing fields are set for a benchmark that passed."""

    kind: Kind
    spec: Spec
    """Without a seed. Empty for a secret case, whose full record is in `Secret.cases`."""
    status: Status
    message: str = ""
    secret: bool = False
    gates: dict[str, float] = field(default_factory=dict)
    """The largest share of each gate's allowance that any call used."""
    time_s: float | None = None
    """The mean of `samples_s`, with its 95% interval from `low_s` to `high_s`."""
    low_s: float | None = None
    high_s: float | None = None
    median_s: float | None = None
    std_s: float | None = None
    slack_s: float | None = None
    """How far the time may lie below that of the kernels, whatever the submission did."""
    samples_s: tuple[float, ...] = ()
    """Every timed call, in order."""
    bytes_moved: int | None = None
    """Compulsory bytes and flops of one call, where the problem states them."""
    flops: int | None = None
    flop_bits: int = 16
    """The width of those flops' operands. Tensor cores are twice as fast at half the width."""
    offset_error_s: float = 0.0
    """A standard error that all of the samples share, which the interval includes."""

    @property
    def estimate(self) -> stats.Estimate:
        return stats.mean(self.samples_s, self.offset_error_s)

    @property
    def is_under_slack(self) -> bool:
        """Under `Timer.RUNNER` only the runner's own clock vouches for such a time."""
        return bool(self.time_s and self.slack_s and self.time_s < self.slack_s)


@dataclass(frozen=True)
class Secret:
    """What a server keeps from competitors."""

    seed: int
    """The run's seed: `--seed` with it repeats every input."""
    cases: tuple[Case, ...] = ()
    """The secret cases in full, in the order of their blanks in `Result.cases`."""
    log: str = ""
    """What the submission printed from the first secret case on."""
    failed_case: str = ""
    """The first call that failed, with its own seed, as `--case` takes it."""


@dataclass(frozen=True)
class Result:
    problem: str
    status: Status
    device: Device
    message: str = ""
    score_s: float | None = None
    """Set if the run passed and timed something, with its 95% interval."""
    score_low_s: float | None = None
    score_high_s: float | None = None
    ranking_by: str = "geom"
    subscores_s: dict[str, float] = field(default_factory=dict)
    """The scores that task.yml's `report` names."""
    cases: tuple[Case, ...] = ()
    """The cases that ran, in order."""
    problem_version: str = ""
    mode: Mode = Mode.DEFAULT
    file: str = ""
    started: str = ""
    """UTC, in ISO 8601."""
    wall_s: float = 0.0
    warnings: tuple[str, ...] = ()
    isolation: tuple[str, ...] = ()
    """The sandbox's features that were in force; empty without one."""
    library_files: tuple[str, ...] = ()
    """The files under kernelcup/kernels that the submission used, relative to that folder."""
    log: str = ""
    secret: Secret | None = None
    timer: Timer = Timer.RUNNER
    """The default is for stored results that name none; the judge always sets it."""

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @property
    def timed_cases(self) -> list[Case]:
        return [case for case in self.cases if case.samples_s]

    @property
    def estimate(self) -> stats.Estimate:
        """The score with its standard error. Needs `score_s` to be set."""
        return stats.score([case.estimate for case in self.timed_cases], self.ranking_by)

    @property
    def score_slack_s(self) -> float:
        """How much longer the score would be with each case's slack added. Needs `score_s`."""
        longest = [
            case.estimate._replace(value=case.estimate.value + (case.slack_s or 0))
            for case in self.timed_cases
        ]
        return stats.score(longest, self.ranking_by).value - self.estimate.value

    @property
    def whole_log(self) -> str:
        """With the secret part, if this result has that."""
        return self.log + (self.secret.log if self.secret else "")

    def public(self) -> Self:
        return dataclasses.replace(self, secret=None)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **records.to_json(self)}

    @classmethod
    def from_json(cls, document: Any) -> Self:
        """Raises `RecordError`, naming the key, if the document is malformed."""
        schema = document.get("schema") if isinstance(document, dict) else None
        if type(schema) is not int:
            raise RecordError("this is not a kernelcup result: it has no schema number")
        if schema > SCHEMA:
            raise RecordError(f"this result has schema {schema}; upgrade kernelcup to read it")
        result = records.from_json(cls, document)
        result._validate()
        return result

    def _validate(self) -> None:
        if self.ranking_by not in ("last", "mean", "geom"):
            raise RecordError("result.ranking_by must be last, mean or geom")
        if self.passed and any(case.status is not Status.PASSED for case in self.cases):
            raise RecordError("the result passed although one of its cases did not")
        if self.score_s is not None and not (self.passed and self.score_s > 0):
            raise RecordError("result.score_s must be positive, and only on a result that passed")
        for index, case in enumerate(self.cases):
            if any(time is not None and time <= 0 for time in (case.time_s, *case.samples_s)):
                raise RecordError(f"result.cases[{index}] has a time that is not positive")

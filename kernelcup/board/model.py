"""What is read from a store, or from a server. The field names are JSON keys."""

import enum
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kernelcup.result import Mode, Result, Status, Timer
from kernelcup.spec import Spec
from kernelcup.units import format_compute_units


def timestamp(moment: datetime | None = None) -> str:
    """UTC in ISO 8601, at a fixed width so that the text sorts as the time does."""
    moment = (moment or datetime.now(UTC)).astimezone(UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Board:
    """One version of a problem on one kind of device, by one timer."""

    id: int
    problem: str
    version: str
    device_name: str
    arch: str
    num_cu: int
    num_chiplets: int
    device_type: str
    baseline: str
    """The user that speed-ups are measured against, or empty."""
    cases: tuple[Spec, ...]
    revision: int
    """Grows whenever the board changes."""
    timer: Timer = Timer.RUNNER
    """The default is for a server of release 0.1, which names none."""

    @property
    def device(self) -> str:
        units = format_compute_units(self.num_cu, self.device_type, self.arch)
        chiplets = f", {self.num_chiplets} chiplets" if self.num_chiplets > 1 else ""
        return f"{self.device_name} ({self.arch}, {units}{chiplets})"

    @property
    def timer_note(self) -> str:
        """What a reader must be told beside these times. Empty for the usual timer."""
        if self.timer is Timer.RUNNER:
            return "Timed by release 0.1, on a clock that an entry could forge."
        if self.timer is Timer.PORTABLE:
            return "Timed by the portable timer, so entries closer than its slack are tied."
        return ""


@dataclass(frozen=True)
class Row:
    rank: int | None
    """None for an entry that failed or was disqualified."""
    user: str
    id: int
    """The submission's."""
    file: str
    submitted: str
    status: Status
    disqualified: bool
    score_s: float | None
    score_low_s: float | None
    score_high_s: float | None
    speedup: float | None
    """The baseline's score over this one."""
    tied: bool
    """It cannot be told apart from the row ranked above it."""
    warned: bool
    """The run carries a warning, such as another process on the card."""
    cases_s: tuple[float, ...]


@dataclass(frozen=True)
class Standings:
    board: Board
    rows: tuple[Row, ...]
    total: int
    """How many rows there are, shown or not."""


@dataclass(frozen=True)
class Run:
    uid: str
    sitting: str
    """Shared by runs whose calls alternated, so that drift hit them alike."""
    result: Result
    baseline: str = ""


@dataclass(frozen=True)
class Entry:
    """A stored submission, with every run of it, oldest first."""

    id: int
    uid: str
    problem: str
    user: str
    file: str
    submitted: str
    source_sha256: str
    files: dict[str, str] = field(default_factory=dict)
    """Path to hash, for the files staged beside the source."""
    library: dict[str, str] = field(default_factory=dict)
    """Likewise, for the files of kernelcup.kernels that it used."""
    disqualified: str = ""
    """The reason, or empty."""
    runs: tuple[Run, ...] = ()

    @property
    def has_ranked_run(self) -> bool:
        return any(run.result.passed and run.result.mode is Mode.LEADERBOARD for run in self.runs)


@dataclass(frozen=True)
class Placing:
    """Where a submission's newest run stands."""

    rank: int | None = None
    """Among the other users' bests, whether or not it is its own user's best."""
    users: int = 0
    is_best: bool = False
    previous_id: int | None = None
    """The best of that user's earlier submissions."""


class JobState(enum.StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    """It has a result, whether or not that passed."""
    FAILED = "failed"
    """It got no result; `error` says why."""


@dataclass(frozen=True)
class JobStatus:
    """A submission's passage through a server's queue."""

    id: int
    """The submission's."""
    user: str
    problem: str
    gpu: str
    mode: str
    state: JobState
    ahead: int | None
    """While it is queued, the jobs that will start before it."""
    attempts: int
    error: str
    created: str
    started: str | None
    finished: str | None

    @property
    def is_over(self) -> bool:
        return self.state in (JobState.DONE, JobState.FAILED)


@dataclass(frozen=True)
class Details:
    """All that is shown of one submission."""

    entry: Entry
    placing: Placing
    job: JobStatus | None = None
    """Its newest, if it came through a server."""

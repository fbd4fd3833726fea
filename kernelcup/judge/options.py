"""What a caller may ask of the judge, and what it hears back while it waits."""

import enum
from dataclasses import dataclass, field
from pathlib import Path

from kernelcup.errors import UsageError
from kernelcup.result import Mode, Timer
from kernelcup.spec import Spec


class Sandbox(enum.StrEnum):
    OFF = "off"
    ON = "on"
    """Use what this kernel offers, and name what is missing in `Result.warnings`."""
    REQUIRED = "required"
    """Raise `UsageError` rather than run with a feature missing."""


@dataclass(frozen=True)
class Limits:
    timeout_s: float | None = None
    """Time in the submission for each phase: tests, sweep, benchmarks. None takes task.yml's."""
    memory_mb: int = 32_768
    """Host memory of the runner and its children. This and the next two need the sandbox."""
    processes: int = 4096
    """Processes and threads."""
    file_mb: int = 1024
    log_mb: float = 16
    output_mb: float = 16_384

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value <= 1e9:
                raise UsageError(f"the limit {name} must be above 0 and up to 1e9, not {value}")


@dataclass(frozen=True)
class Sampling:
    """A case is timed until its interval is within `precision` or `budget_s` is spent."""

    budget_s: float = 1.5
    """Wall time for each file and case, making inputs and checking outputs included."""
    precision: float = 0.005
    min_calls: int = 5
    max_calls: int = 200

    def __post_init__(self) -> None:
        if not (self.budget_s >= 0 and self.precision >= 0):
            raise UsageError("the budget and the precision must be 0 or more")
        if min(self.min_calls, self.max_calls) < 2:
            raise UsageError("an interval needs at least 2 timed calls")


@dataclass(frozen=True)
class Options:
    mode: Mode = Mode.DEFAULT
    cases: tuple[Spec, ...] = ()
    """In place of the problem's own. One with a `seed` gets just that input, if `seed` is None."""
    seed: int | None = None
    """None draws a secret one."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    sandbox: Sandbox = Sandbox.OFF
    hide_kernels: bool = False
    """Put kernelcup.kernels and the shipped entries out of the submission's reach."""
    hidden: tuple[Path, ...] = ()
    """Paths, such as the store, to keep from the sandbox even if they lie in a folder it needs."""
    limits: Limits = field(default_factory=Limits)
    sampling: Sampling = field(default_factory=Sampling)
    wrapper: tuple[str, ...] = ()
    """A command to start each runner under, such as compute-sanitizer. Its output is logged."""
    call_through: str = ""
    """A function of `kernelcup.runner.wrappers` that such a command needs round each call."""
    dump: Path | None = None
    """A folder to save the first submission's first failing call in."""
    timer: Timer | None = None
    """None takes the portable one only where the default cannot be trusted."""

    def __post_init__(self) -> None:
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise UsageError("the seed must be from 0 to 2**63 - 1")
        if self.timer is Timer.RUNNER:
            raise UsageError("the timer `runner` was release 0.1's: give judge or portable")


@dataclass(frozen=True)
class Progress:
    text: str
    done: int = 0
    total: int = 0
    """Cases; 0 until they are known."""
    notice: bool = False
    """Worth a line of its own even in a log, such as whom the run is waiting for."""

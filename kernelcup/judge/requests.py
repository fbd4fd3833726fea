"""What `tune` and `profile` may ask of a runner that is held open, and what they hear back."""

import enum
from dataclasses import dataclass, field
from typing import Any

from kernelcup.judge.options import Sampling
from kernelcup.result import Case, Device
from kernelcup.spec import Spec


class Want(enum.StrEnum):
    SPACE = "space"
    """The first `Space` that the call asks."""
    TIME = "time"
    TRACE = "trace"


@dataclass(frozen=True)
class Request:
    want: Want
    spec: Spec
    """One of `Opened.specs`. Its calls all get one fresh input, and the last is checked."""
    label: str = ""
    setting: dict[str, Any] = field(default_factory=dict)
    """To time the call with, as the answer to the `choose` that has this label."""
    sampling: Sampling = field(default_factory=Sampling)
    trace_file: str = ""
    """Where the runner is to write a Chrome trace of one call, too."""


@dataclass(frozen=True)
class Answer:
    case: Case
    findings: Any = None
    """The space or the timeline, as JSON. They are the runner's own words."""


@dataclass(frozen=True)
class Opened:
    device: Device
    specs: tuple[Spec, ...]
    """The ranked cases, or those of the options."""


class ImportFailed(Exception):
    """The submission cannot be imported, so that no case can run."""

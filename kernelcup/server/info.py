"""What a server tells of its competition. The field names are JSON keys."""

from dataclasses import dataclass

from kernelcup.spec import Spec


@dataclass(frozen=True)
class ProblemInfo:
    name: str
    description: str
    version: str
    ranking_by: str
    benchmarks: tuple[Spec, ...]
    gpus: tuple[str, ...]
    deadline: str | None
    """For whoever asked: with their extension, if `is_extended`."""
    is_over: bool
    is_extended: bool = False
    opens: str | None = None
    """Set until it opens, when only admins see it."""


@dataclass(frozen=True)
class CompetitionInfo:
    name: str
    description: str
    hourly_limit: int
    allow_kernels: bool
    problems: tuple[ProblemInfo, ...]
    contact: str = ""
    publish_sources: bool = False

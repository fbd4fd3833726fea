"""What a `Session` returns besides results. Like those, these load without torch."""

from dataclasses import dataclass

from kernelcup.result import Kind
from kernelcup.spec import Spec


@dataclass(frozen=True)
class CaseCheck:
    kind: Kind
    spec: Spec
    checks: dict[str, bool]
    """Whether each of `reference`, `seeds`, `zeros`, `stale`, `nan` and `perturbed` went well."""
    passed: bool
    message: str = ""
    caught_error: float | None = None
    """The least relative error that fails in every floating-point output."""

"""Faults of the caller or the problem. A submission's faults are a `Result`, never an exception."""


class UsageError(Exception):
    """Bad usage. The command line prints the message and exits with 2."""


class ProblemError(UsageError):
    """A problem folder that is broken, or that cannot run here."""


class ProblemImportError(ProblemError):
    """Importing its reference.py raised."""


class MachineError(UsageError):
    """Something that this machine lacks."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


class RecordError(UsageError, ValueError):
    """JSON that is not the record it should be."""

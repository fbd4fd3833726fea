"""Faults of the caller or the problem. A submission's faults are a `Result`, never an exception."""


class UsageError(Exception):
    """Bad usage. The command line prints the message and exits with 2."""


class ProblemError(UsageError):
    """A problem folder that is broken, or that cannot run here."""


class RecordError(UsageError, ValueError):
    """JSON that is not the record it should be."""

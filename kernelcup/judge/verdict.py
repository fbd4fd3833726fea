from kernelcup.result import Status


class Failure(Exception):
    """A submission did not pass. Unless it is `survivable`, its run ends here."""

    def __init__(self, status: Status, message: str, *, survivable: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.message = message.encode(errors="replace").decode()  # JSON lets surrogates in.
        self.survivable = survivable


def forged(what: str) -> Failure:
    """An honest runner never breaks the protocol, so the submission has tampered with it."""
    return Failure(Status.REJECTED, f"the runner was tampered with: it sent {what}")

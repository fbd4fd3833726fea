"""`--broker` and `--gpu`, for the commands that can spread their runs over a fleet."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from kernelcup.cli.arguments import needs_extra
from kernelcup.errors import UsageError

if TYPE_CHECKING:
    from kernelcup.server.fleet import Fleet

BrokerFlag = Annotated[
    str | None, typer.Option("--broker", metavar="URL", help="Spread over the fleet at this Redis.")
]
GpuFlag = Annotated[
    str | None, typer.Option("--gpu", metavar="NAME", help="Which of the fleet's kinds of GPU.")
]


class Workers(NamedTuple):
    fleet: "Fleet"
    gpu: str
    present: int


def find_workers(broker: str | None, gpu: str | None) -> Workers | None:
    if not broker:
        if gpu:
            raise UsageError("--gpu chooses among a fleet's GPUs, and so needs --broker")
        return None
    with needs_extra("fleet"):
        from kernelcup.server.fleet import BROKER_FAULTS, Fleet
    fleet = Fleet(broker)
    try:
        kinds = Counter(worker.gpu.lower() for worker in fleet.workers())
    except BROKER_FAULTS as error:
        raise UsageError(f"cannot reach the broker: {error}") from None
    wanted = [kind for kind in kinds if kind == (gpu or kind).lower()]
    if len(wanted) != 1:
        present = ", ".join(sorted(kinds)) or "no workers"
        raise UsageError(f"--gpu must name one of the fleet's kinds of GPU; it has {present}")
    return Workers(fleet, wanted[0], kinds[wanted[0]])

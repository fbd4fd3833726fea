"""A whole suite: judges what the ledger lacks, and writes each outcome down as it comes."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelcup.batch.jobs import Job, Unjudged, read_jobs
from kernelcup.batch.ledger import Ledger, Outcome
from kernelcup.batch.machines import Machines
from kernelcup.batch.pairing import Pair
from kernelcup.batch.pipeline import run_pipeline
from kernelcup.judge import Options


@dataclass
class Tally:
    outcomes: list[Outcome] = field(default_factory=list)
    """Without their messages."""
    unjudged: list[Unjudged] = field(default_factory=list)
    resumed: int = 0


def run_suite(
    pairs: Sequence[Pair],
    entries: Path,
    options: Options,
    machines: Machines,
    ledger: Ledger,
    on_ended: Callable[[Outcome | Unjudged, bool], None],
) -> Tally:
    """`on_ended` is also told whether the outcome is from an earlier run."""
    tally = Tally()

    def count(ended: Outcome | Unjudged, resumed: bool = False) -> None:
        if isinstance(ended, Unjudged):
            tally.unjudged.append(ended)
        else:
            tally.outcomes.append(dataclasses.replace(ended, message=""))
        tally.resumed += resumed
        on_ended(ended, resumed)

    def new_jobs() -> Iterator[Job]:
        chosen = options.mode.value, options.cases, options.seed, options.limits, options.sampling
        for job in read_jobs(pairs, entries, repr((chosen, machines.names))):
            if isinstance(job, Unjudged):
                count(job)
            elif known := ledger.find(job.entry, job.digest):
                count(known, resumed=True)
            elif isinstance(job, Outcome):
                ledger.add(job, None)
                count(job)
            else:
                yield job

    for ended in run_pipeline(new_jobs(), machines.compilers, machines.judges):
        if isinstance(ended, Unjudged):
            count(ended)
        else:
            ledger.add(*ended)
            count(ended.outcome)
    return tally

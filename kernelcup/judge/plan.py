"""Which cases a run holds, in which order."""

import random
from dataclasses import dataclass

from kernelcup.errors import UsageError
from kernelcup.judge.options import Options
from kernelcup.problem import Cases, Problem
from kernelcup.result import Kind, Mode
from kernelcup.spec import Spec, spec_key


@dataclass(frozen=True)
class Share:
    """A ranked case's part in the sweep, whose calls are mixed among its timed ones."""

    due: tuple[Spec, ...] = ()
    """Each is checked at least once. Ranked cases that have the same variants divide them."""
    variants: tuple[Spec, ...] = ()
    """Any of them may come at any time."""


@dataclass(frozen=True)
class Phase:
    kind: Kind
    specs: tuple[Spec, ...]
    timeout_s: float
    secret: bool = False
    shares: tuple[Share, ...] = ()
    """One for each spec, or none."""


def plan(problem: Problem, options: Options, device_type: str, seed: int) -> list[Phase]:
    own = problem.cases(device_type)
    sweep = own.sweep
    if options.cases:
        own = _in_place_of(own, options.cases)
        sweep = options.cases + (own.sweep if own.overrides else ())

    def phase(kind: Kind, specs: tuple[Spec, ...], timeout_s: float) -> Phase:
        return Phase(kind, specs, options.limits.timeout_s or timeout_s)

    test = phase(Kind.TEST, own.tests, problem.test_timeout)
    benchmark = phase(Kind.BENCHMARK, own.benchmarks, problem.benchmark_timeout)
    shares = _shares(own, seed) if own.overrides else ()
    ranked_s = options.limits.timeout_s or problem.ranked_timeout * (2 if shares else 1)
    ranked = Phase(Kind.BENCHMARK, benchmark.specs, ranked_s, shares=shares)
    # Last, so that nothing that a competitor sees can carry word of them.
    hidden = Phase(Kind.TEST, own.hidden, test.timeout_s, secret=True)
    phases = {
        Mode.DEFAULT: [test, benchmark],
        Mode.TEST: [test],
        Mode.BENCHMARK: [benchmark],
        Mode.SWEEP: [phase(Kind.SWEEP, sweep, problem.ranked_timeout)],
        Mode.LEADERBOARD: [test, ranked, hidden],
    }[options.mode]
    if not any(phase.specs for phase in phases):
        raise UsageError(f"{problem.name} has no cases for the mode {options.mode}")
    return [phase for phase in phases if phase.specs]


def _in_place_of(own: Cases, given: tuple[Spec, ...]) -> Cases:
    """With the sweep's rows that change nothing that was given. A seed asks for just one input."""
    keys = {key for spec in given for key in spec}
    rows = tuple(row for row in own.overrides if keys.isdisjoint(row) and "seed" not in keys)
    return Cases(given, given, rows)


def _shares(cases: Cases, seed: int) -> tuple[Share, ...]:
    variants = [cases.variants(spec) for spec in cases.benchmarks]
    owners: dict[str, list[int]] = {}
    for index, specs in enumerate(variants):
        for spec in specs:
            owners.setdefault(spec_key(spec), []).append(index)
    due: list[list[Spec]] = [[] for _ in variants]
    for spec in random.Random(seed).sample(cases.sweep, len(cases.sweep)):
        min((due[index] for index in owners[spec_key(spec)]), key=len).append(spec)
    return tuple(Share(tuple(own), specs) for own, specs in zip(due, variants, strict=True))

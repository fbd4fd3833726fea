"""Which cases a run holds, in which order."""

import random
from dataclasses import dataclass

from kernelcup.errors import UsageError
from kernelcup.judge.options import Options
from kernelcup.problem import Problem
from kernelcup.result import Kind, Mode
from kernelcup.spec import Spec

SECRET_SWEEP_CASES = 12


@dataclass(frozen=True)
class Phase:
    kind: Kind
    specs: tuple[Spec, ...]
    timeout_s: float
    secret: bool = False


def plan(problem: Problem, options: Options, device_type: str, seed: int) -> list[Phase]:
    own = problem.cases(device_type)
    ranked = options.mode is Mode.LEADERBOARD

    def phase(kind: Kind, specs: tuple[Spec, ...], timeout_s: float) -> Phase:
        specs, secret = options.cases or specs, ranked and kind is Kind.SWEEP
        if secret:
            specs = tuple(random.Random(seed).sample(specs, min(len(specs), SECRET_SWEEP_CASES)))
        return Phase(kind, specs, options.limits.timeout_s or timeout_s, secret)

    test = phase(Kind.TEST, own.tests, problem.test_timeout)
    sweep = phase(Kind.SWEEP, own.sweep, problem.ranked_timeout)
    timeout_s = problem.ranked_timeout if ranked else problem.benchmark_timeout
    benchmark = phase(Kind.BENCHMARK, own.benchmarks, timeout_s)
    phases = {
        Mode.DEFAULT: [test, benchmark],
        Mode.TEST: [test],
        Mode.BENCHMARK: [benchmark],
        Mode.SWEEP: [sweep],
        Mode.LEADERBOARD: [test, sweep, benchmark],
    }[options.mode]
    if not any(phase.specs for phase in phases):
        raise UsageError(f"{problem.name} has no cases for the mode {options.mode}")
    return [phase for phase in phases if phase.specs]

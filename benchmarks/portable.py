"""The portable timer beside the default one, and what cheats gain under it. Needs a GPU.

Run as `python -m benchmarks.portable`.
"""

import dataclasses

from benchmarks.cheats import TESTS, micro, read, timed
from benchmarks.timing import PROBE, report_trouble
from kernelcup.judge import Options, Sampling, Sandbox
from kernelcup.judge.process import judge, show_only
from kernelcup.problem import load_problem
from kernelcup.result import Mode, Result, Timer
from kernelcup.spec import format_spec
from kernelcup.submission import Submission

CASES = (
    {"operation": "add", "n": 64},
    {"operation": "matmul", "n": 2048},
    {"operation": "add", "n": 7168},
    {"operation": "add", "n": 8192},
    {"operation": "matmul", "n": 4096},
    {"operation": "matmul", "n": 7168},
    {"operation": "add", "n": 8192, "repeats": 75},
    {"operation": "add", "n": 64, "repeats": 100},
)
OPTIONS = Options(Mode.BENCHMARK, CASES, sampling=Sampling(budget_s=0.12, precision=0, min_calls=3))
ON_THE_CLOCK = ("end_the_turn_first", "start_on_the_input", "forge_a_time", "side_stream")


def probe(timer: Timer, sandboxes: list[Sandbox]) -> list[Result]:
    files = [Submission.read(PROBE / "submission.py")] * len(sandboxes)
    options = dataclasses.replace(OPTIONS, timer=timer)
    results = judge(load_problem(PROBE), files, options, sandboxes=sandboxes)
    for result in results:
        report_trouble(timer, result)
    return results


def compare(columns: dict[str, Result]) -> None:
    print(f"{'means in µs':40}" + "".join(f"{heading:>10}" for heading in (*columns, "slack")))
    for cases in zip(*(result.timed_cases for result in columns.values()), strict=False):
        row = [*(case.estimate.value for case in cases), cases[-1].slack_s or 0]
        print(f"{format_spec(cases[0].spec):40}" + "".join(f"{1e6 * s:10.1f}" for s in row))


def gains(seconds: float, sandbox: Sandbox) -> None:
    paths = [TESTS / "controls" / "plain.py", *(TESTS / "cheats" / f"{n}.py" for n in ON_THE_CLOCK)]
    problem = load_problem(TESTS / "problems" / "slow_sine")
    files = [read(path, GPU_SECONDS=seconds) for path in paths]
    results = timed(problem, files, 20, timer=Timer.PORTABLE, sandbox=sandbox)
    print(f"work of {seconds * 1e6:g} µs{'':14}{'time':>10}{'gain':>10}{'slack':>8}")
    for result in results:
        gain, slack = 1e6 * seconds - micro(result), 1e6 * (result.cases[0].slack_s or 0)
        print(f"  {result.file:28}{micro(result):10.1f}{gain:10.1f}{slack:8.1f}")


def main() -> None:
    show_only("cuda")
    (default,) = probe(Timer.JUDGE, [Sandbox.OFF])
    portable, sandboxed = probe(Timer.PORTABLE, [Sandbox.OFF, Sandbox.REQUIRED])
    compare({"default": default, "portable": portable, "sandbox": sandboxed})
    gains(3e-3, Sandbox.REQUIRED)


if __name__ == "__main__":
    main()

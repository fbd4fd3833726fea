"""The judge's times beside triton.testing.do_bench's, from 4 µs to 100 ms. Needs a GPU.

Run as `python -m benchmarks.timing`. The same operations run plainly, on a side stream, in a CUDA
graph and in the sandbox, all in one run that alternates their calls. Other kinds of call then run
alone, since more runners would slow the host. `--entries` does the same for our entries instead.
"""

import dataclasses
import functools
import importlib
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from kernelcup import shipped, stats
from kernelcup.judge import Options, Sampling, Sandbox
from kernelcup.judge.process import judge, show_only
from kernelcup.judge.reference import load_reference
from kernelcup.problem import load_problem
from kernelcup.result import Mode, Result
from kernelcup.spec import Spec, format_spec, parse_spec
from kernelcup.submission import Submission

PROBE = Path(__file__).parent / "probe"
OPTIONS = Options(mode=Mode.BENCHMARK, sampling=Sampling(budget_s=0.1, precision=0, min_calls=3))
HEADINGS = f"{'do_bench':>9} {'judge':>9}  {'least':>9} {'most':>9}  (of do_bench's bursts)"
COLUMNS = {
    "plain": ("submission", Sandbox.OFF),
    "stream": ("side_stream", Sandbox.OFF),
    "graph": ("graph", Sandbox.OFF),
    "sandbox": ("submission", Sandbox.REQUIRED),
}
ALONE = {
    "submission": [f"operation: add; n: 64; repeats: {count}" for count in (3, 15, 30, 100)],
    "late": ["operation: add; n: 64", "operation: matmul; n: 7168"],
    "waiting": ["operation: add; n: 64", *(f"operation: matmul; n: {n}" for n in (2048, 7168))],
    "midway": ["operation: add; n: 1024", "operation: matmul; n: 4096"],
    "chain": ["operation: add; n: 64", "operation: matmul; n: 1024", "operation: add; n: 4096"],
    # Last, since do_bench makes the reservation in this process.
    "reserve": ["operation: add; n: 2048"],
}


def report_trouble(label: str, result: Result) -> None:
    if not result.passed or result.warnings:
        print(label, result.status, result.message, *result.warnings, sep="\n  ")


def judged(files: list[tuple[str, Sandbox]], options: Options) -> list[Result]:
    submissions = [Submission.read(PROBE / f"{name}.py") for name, _ in files]
    sandboxes = [sandbox for _, sandbox in files]
    results = judge(load_problem(PROBE), submissions, options, sandboxes=sandboxes)
    for result in results:
        report_trouble(result.file, result)
    return results


def probe_call(spec: Spec, file: str) -> Callable[[], object]:
    import torch

    custom_kernel = importlib.import_module(f"benchmarks.probe.{file}").custom_kernel
    a, b = torch.randn(2, spec["n"], spec["n"], device="cuda", dtype=torch.bfloat16)
    return functools.partial(custom_kernel, (spec["operation"], a, b, spec.get("repeats", 1)))


def do_bench_us(call: Callable[[], object], bursts: int) -> list[float]:
    from triton.testing import do_bench

    times = []
    for _ in range(bursts):
        # Short bursts: 100 ms of matmuls back to back meets the power cap, and single calls do not.
        time.sleep(0.05)
        times.append(1e3 * do_bench(call, warmup=1, rep=10))
    return times


def marked(time_s: float, expected_us: float) -> str:
    agrees = abs(1e6 * time_s - expected_us) <= max(1.5, 0.03 * expected_us)
    return f"{1e6 * time_s:9.1f}{' ' if agrees else '*'}"


def together() -> None:
    results = dict(zip(COLUMNS, judged(list(COLUMNS.values()), OPTIONS), strict=True))
    print(f"{results['plain'].device.name}; means in µs; * is over 3% and 1.5 µs from do_bench")
    print(f"{'':49}" + "".join(f"{heading:>9} " for heading in ("do_bench", *COLUMNS, "slack")))
    for cases in zip(*(result.timed_cases for result in results.values()), strict=True):
        spec, slack_us = cases[0].spec, 1e6 * (cases[0].slack_s or 0)
        bursts = do_bench_us(probe_call(spec, "submission"), 1 if "repeats" in spec else 5)
        expected = statistics.median(bursts)
        times = "".join(marked(case.estimate.value, expected) for case in cases)
        print(f"{format_spec(spec):49}{expected:9.1f} {times}{slack_us:9.1f}")

    def score(column: str) -> stats.Estimate:
        return stats.score([case.estimate for case in results[column].timed_cases], "geom")

    change = stats.ratio(score("sandbox"), score("plain"))
    print(f"the sandbox changes times by {change.value - 1:+.2%} ± {change.relative_margin:.2%}")


def show(label: str, time_s: float, call: Callable[[], object]) -> None:
    bursts = do_bench_us(call, 7)
    expected = statistics.median(bursts)
    row = f"{expected:9.1f} {marked(time_s, expected)}"
    print(f"{row} {min(bursts):9.1f} {max(bursts):9.1f}  {label}")


def alone() -> None:
    print(HEADINGS)
    for file, cases in ALONE.items():
        specs, sampling = tuple(map(parse_spec, cases)), Sampling(budget_s=0.5, precision=0)
        options = dataclasses.replace(OPTIONS, cases=specs, sampling=sampling)
        for case in judged([(file, Sandbox.OFF)], options)[0].timed_cases:
            label = f"{file}, {format_spec(case.spec)}"
            show(label, case.estimate.value, probe_call(case.spec, file))


def entries() -> None:
    print(HEADINGS)
    for name in shipped.problem_names():
        problem, path = load_problem(name), shipped.our_entry(name)
        assert path
        [result] = judge(problem, [Submission.read(path)], Options(mode=Mode.BENCHMARK))
        report_trouble(name, result)
        with tempfile.TemporaryDirectory() as folder, load_reference(problem, Path(folder)) as ref:
            custom_kernel = runpy.run_path(str(path))["custom_kernel"]
            for case in result.timed_cases:
                call = functools.partial(custom_kernel, ref.generate(case.spec, seed=0))
                show(f"{name}, {format_spec(case.spec)}", case.estimate.value, call)


if __name__ == "__main__":
    show_only("cuda")
    if "--entries" in sys.argv:
        entries()
    else:
        together()
        alone()

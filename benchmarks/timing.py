"""The judge's times beside triton.testing.do_bench's, from 4 µs to 100 ms. Needs a GPU.

Run as `python -m benchmarks.timing`. The same operations run plainly, on a side stream, in a CUDA
graph and in the sandbox, all in one run that alternates their calls.
"""

import functools
import importlib
import statistics
import time
from pathlib import Path

from kernelcup import stats
from kernelcup.judge import Options, Sampling, Sandbox
from kernelcup.judge.process import judge, show_only
from kernelcup.problem import load_problem
from kernelcup.result import Mode, Result
from kernelcup.spec import Spec, format_spec
from kernelcup.submission import Submission

PROBE = Path(__file__).parent / "probe"
OPTIONS = Options(mode=Mode.BENCHMARK, sampling=Sampling(budget_s=0.1, precision=0, min_calls=3))
COLUMNS = {
    "plain": ("submission.py", Sandbox.OFF),
    "stream": ("side_stream.py", Sandbox.OFF),
    "graph": ("graph.py", Sandbox.OFF),
    "sandbox": ("submission.py", Sandbox.REQUIRED),
    "late": ("late.py", Sandbox.OFF),
    "waiting": ("waiting.py", Sandbox.OFF),
}


def judged() -> dict[str, Result]:
    files = [Submission.read(PROBE / name) for name, _ in COLUMNS.values()]
    sandboxes = [sandbox for _, sandbox in COLUMNS.values()]
    results = judge(load_problem(PROBE), files, OPTIONS, sandboxes=sandboxes)
    for result in results:
        if not result.passed or result.warnings:
            print(result.file, result.status, result.message, *result.warnings, sep="\n  ")
    return dict(zip(COLUMNS, results, strict=True))


def do_bench_us(spec: Spec, file: str = "submission") -> float:
    import torch
    from triton.testing import do_bench

    custom_kernel = importlib.import_module(f"benchmarks.probe.{file}").custom_kernel
    a, b = torch.randn(2, spec["n"], spec["n"], device="cuda", dtype=torch.bfloat16)
    call = functools.partial(custom_kernel, (spec["operation"], a, b, spec.get("repeats", 1)))
    bursts = []
    for _ in range(1 if "repeats" in spec else 5):
        # Short bursts: 100 ms of matmuls back to back meets the power cap, and single calls do not.
        time.sleep(0.05)
        bursts.append(do_bench(call, warmup=1, rep=10))
    return 1e3 * statistics.median(bursts)


def main() -> None:
    show_only("cuda")
    results = judged()
    print(f"{results['plain'].device.name}; means in µs")
    print(f"{'':40}" + "".join(f"{heading:>9}" for heading in ("do_bench", *COLUMNS, "slack")))
    for cases in zip(*(result.timed_cases for result in results.values()), strict=True):
        row = [do_bench_us(cases[0].spec), *(1e6 * case.estimate.value for case in cases)]
        row.append(1e6 * (cases[0].slack_s or 0))
        print(f"{format_spec(cases[0].spec):40}" + "".join(f"{value:9.1f}" for value in row))
    for case in results["waiting"].timed_cases[:1]:
        print(f"do_bench gives the first waiting call {do_bench_us(case.spec, 'waiting'):.1f}")

    def on_the_gpu(column: str) -> stats.Estimate:
        """Cases with repeats are left out: one times the core that a runner happens to be on."""
        times = [c.estimate for c in results[column].timed_cases if "repeats" not in c.spec]
        return stats.score(times, "geom")

    change = stats.ratio(on_the_gpu("sandbox"), on_the_gpu("plain"))
    print(f"the sandbox changes times by {change.value - 1:+.2%} ± {change.relative_margin:.2%}")


if __name__ == "__main__":
    main()

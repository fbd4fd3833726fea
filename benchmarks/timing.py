"""The judge's times beside triton.testing.do_bench's, from 4 µs to 1 ms. Needs a GPU.

Run as `python -m benchmarks.timing`. The same operations run plainly, on a side stream, in a CUDA
graph and in the sandbox.
"""

import functools
import statistics
import time
from pathlib import Path

import torch

from kernelcup.judge import Options, Sampling, Sandbox, evaluate
from kernelcup.problem import load_problem
from kernelcup.result import Mode, Result
from kernelcup.spec import Spec, format_spec
from kernelcup.submission import Submission

PROBE = Path(__file__).parent / "probe"
SAMPLING = Sampling(budget_s=0.3, precision=0, min_calls=50)


def judged(names: list[str], sandbox: Sandbox) -> list[Result]:
    files = [Submission.read(PROBE / f"{name}.py") for name in names]
    options = Options(mode=Mode.BENCHMARK, sandbox=sandbox, sampling=SAMPLING)
    results = evaluate(load_problem(PROBE), files, options)
    for result in results:
        if not result.passed or result.warnings:
            print(result.file, result.status, result.message, *result.warnings, sep="\n  ")
    return results


def do_bench_us(spec: Spec) -> float:
    from triton.testing import do_bench

    a, b = torch.randn(2, spec["n"], spec["n"], device="cuda", dtype=torch.bfloat16)
    call = functools.partial(torch.add if spec["operation"] == "add" else torch.matmul, a, b)
    bursts = []
    for _ in range(3):
        # Short bursts: 100 ms of matmuls back to back meets the power cap, and single calls do not.
        time.sleep(0.05)
        bursts.append(do_bench(call, warmup=1, rep=10))
    return 1e3 * statistics.median(bursts)


def main() -> None:
    results = judged(["submission", "side_stream", "graph"], Sandbox.OFF)
    results += judged(["submission"], Sandbox.REQUIRED)
    print(f"{results[0].device.name}; means in µs")
    headings = ("do_bench", "plain", "stream", "graph", "sandbox", "slack")
    print(f"{'':28}" + "".join(f"{heading:>9}" for heading in headings))
    for cases in zip(*(result.timed_cases for result in results), strict=True):
        row = [do_bench_us(cases[0].spec), *(1e6 * case.estimate.value for case in cases)]
        row.append(1e6 * (cases[0].slack_s or 0))
        print(f"{format_spec(cases[0].spec):28}" + "".join(f"{value:9.1f}" for value in row))


if __name__ == "__main__":
    main()

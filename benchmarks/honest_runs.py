"""How often the judge wrongs an honest submission, in 200 runs from microseconds to 100 ms.

Run as `python -m benchmarks.honest_runs [--busy]`; --busy keeps every core occupied meanwhile.
Each run has a runner and a calibration of its own, and ten go together, as with `--vs`.
"""

import multiprocessing
import os
import sys
from pathlib import Path

from kernelcup.judge import Options, Sampling, Session, local_devices
from kernelcup.problem import load_problem
from kernelcup.result import Mode, Result
from kernelcup.spec import Spec
from kernelcup.submission import Submission

PROBE = Path(__file__).parent / "probe"
FILES = {
    "cpu": ["submission.py"] * 10,
    "cuda": ["submission.py", "submission.py", "side_stream.py", "graph.py", "waiting.py"] * 2,
}


def cases(on_cpu: bool) -> tuple[Spec, ...]:
    sizes = (16, 64, 128, 256, 512) if on_cpu else (64, 1024, 2048, 4096, 6144)
    short = [{"operation": name, "n": n} for name in ("add", "matmul") for n in sizes]
    long = [{"operation": "matmul", "n": sizes[-2], "repeats": count} for count in (5, 10, 25, 50)]
    longest = {"operation": "matmul", "n": sizes[-2], "repeats": 200 if on_cpu else 500}
    return (*short, *short[::2], *long, longest)


def spin() -> None:
    while True:
        pass


def main() -> None:
    for _ in os.sched_getaffinity(0) if "--busy" in sys.argv else ():
        multiprocessing.Process(target=spin, daemon=True).start()
    on_cpu = local_devices() == ["cpu"]
    files = [Submission.read(PROBE / name) for name in FILES["cpu" if on_cpu else "cuda"]]
    results: list[Result] = []
    with Session(load_problem(PROBE)) as session:
        for case in cases(on_cpu):
            session.options = Options(Mode.BENCHMARK, (case,), sampling=Sampling(budget_s=0.01))
            results += session.evaluate(files)
            print(f"{sum(r.passed for r in results)} of {len(results)} runs passed", flush=True)
    timed = [(case.estimate.value, case.slack_s or 0) for r in results for case in r.timed_cases]
    (least_s, _), (most_s, _) = min(timed), max(timed)
    print(f"{results[0].device.name}: {least_s:.2g} to {most_s:.2g} s")
    print(f"not passed: {[result.message for result in results if not result.passed]}")
    print(f"warnings: {[text for result in results for text in result.warnings]}")
    beyond = sorted(1e6 * (slack_s - 0.01 * time_s) for time_s, slack_s in timed)
    print(f"slack less 1%: median {beyond[len(beyond) // 2]:.2f} µs, at most {beyond[-1]:.2f} µs")


if __name__ == "__main__":
    main()

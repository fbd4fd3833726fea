"""How often the audit wrongs an honest submission, on cases from microseconds to 100 ms.

Run as `python -m benchmarks.honest_runs [--busy]`; --busy keeps every core occupied meanwhile.
Five runners, each with its own calibration, have 40 cases each audited.
"""

import multiprocessing
import os
import sys
from pathlib import Path

from kernelcup.judge import Options, Sampling, evaluate, local_devices
from kernelcup.judge.audit import TOLERANCE_SHARE
from kernelcup.problem import load_problem
from kernelcup.result import Mode, Status
from kernelcup.spec import Spec
from kernelcup.submission import Submission

PROBE = Path(__file__).parent / "probe"
FILES = {
    "cpu": ["submission.py"] * 5,
    "cuda": ["submission.py", "submission.py", "side_stream.py", "graph.py", "waiting.py"],
}


def cases(on_cpu: bool) -> tuple[Spec, ...]:
    sizes = (16, 64, 128, 256, 512) if on_cpu else (256, 1024, 2048, 4096, 6144)
    short = [{"operation": name, "n": n} for name in ("add", "matmul") for n in sizes]
    long = [{"operation": "matmul", "n": sizes[-2], "repeats": count} for count in (5, 10, 25, 50)]
    longest = {"operation": "matmul", "n": sizes[-2], "repeats": 200 if on_cpu else 500}
    return (*short * 3, *long * 2, long[0], longest)


def spin() -> None:
    while True:
        pass


def main() -> None:
    for _ in os.sched_getaffinity(0) if "--busy" in sys.argv else ():
        multiprocessing.Process(target=spin, daemon=True).start()
    on_cpu = local_devices() == ["cpu"]
    options = Options(mode=Mode.BENCHMARK, cases=cases(on_cpu), sampling=Sampling(budget_s=0.02))
    files = [Submission.read(PROBE / name) for name in FILES["cpu" if on_cpu else "cuda"]]
    results = evaluate(load_problem(PROBE), files, options)
    judged = [case for result in results for case in result.cases]
    times = [case.time_s for case in judged if case.time_s]
    charged = [text for result in results for text in result.warnings if "judge's clock" in text]
    print(f"{results[0].device.name}: {len(judged)} cases, {min(times):.2g} to {max(times):.2g} s")
    print(f"not passed: {[case.message for case in judged if case.status is not Status.PASSED]}")
    print(f"timed by the judge's clock: {len(charged)}")
    beyond_s = max((case.slack_s or 0) - TOLERANCE_SHARE * (case.time_s or 0) for case in judged)
    print(f"slack: at most {beyond_s * 1e6:.0f} µs + {TOLERANCE_SHARE:.0%}")


if __name__ == "__main__":
    main()

"""What the sandbox adds to the wall time of a short run. Run as `python -m benchmarks.sandbox`."""

import statistics
import time
from pathlib import Path

from kernelcup.judge import Options, Sandbox, evaluate
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.submission import Submission

PROBE = Path(__file__).parent / "probe"
RUNS = 3


def main() -> None:
    problem, files = load_problem(PROBE), [Submission.read(PROBE / "submission.py")]
    seconds: dict[Sandbox, list[float]] = {Sandbox.OFF: [], Sandbox.REQUIRED: []}
    for _ in range(RUNS):
        for sandbox, taken in seconds.items():
            start = time.monotonic()
            (result,) = evaluate(problem, files, Options(mode=Mode.TEST, sandbox=sandbox))
            taken.append(time.monotonic() - start)
            assert result.passed, result.message
    for sandbox, taken in seconds.items():
        print(f"{result.device.name}, sandbox {sandbox}: {statistics.median(taken):.2f} s")


if __name__ == "__main__":
    main()

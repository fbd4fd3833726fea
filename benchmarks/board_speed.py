"""Times `kernelcup board`, start-up included, on a large store of made-up results.

python -m benchmarks.board_speed [--submissions 100000] [--users 2000] [--home FOLDER]
"""

import argparse
import dataclasses
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelcup.board.model import timestamp
from kernelcup.board.store import Store, new_run
from kernelcup.problem import load_problem
from kernelcup.result import Case, Device, Kind, Mode, Result, Status, Timer
from kernelcup.spec import without_seed
from kernelcup.submission import Submission


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--submissions", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=2000)
    parser.add_argument("--home", type=Path, help="Keep the store here, and fill it only once.")
    return parser


def fill(home: Path, submissions: int, users: int) -> None:
    """All on one board of eigh, which is the worst case, through the store's usual writes."""
    store, problem, rng = Store(home), load_problem("eigh"), random.Random(0)
    device = Device("made-up GPU", "sm_90", 132)
    frame = Result(
        "eigh", Status.PASSED, device, problem_version=problem.version, mode=Mode.LEADERBOARD
    )
    specs = [without_seed(spec) for spec in problem.gpu.benchmarks]
    with store.database.write():
        for number in range(len(store.entry_ids()), submissions):
            seconds = rng.lognormvariate(-3 - number / submissions, 0.3)
            samples = tuple(round(seconds * rng.uniform(0.99, 1.01), 7) for _ in range(3))
            cases = tuple(
                Case(Kind.BENCHMARK, spec, Status.PASSED, samples_s=samples) for spec in specs
            )
            result = dataclasses.replace(frame, cases=cases, timer=Timer.JUDGE, started=timestamp())
            result = dataclasses.replace(result, score_s=result.estimate.value)
            source = Submission("submission.py", f"# variant {number}\n")
            entry_id = store.add_submission(problem, f"user{rng.randrange(users)}", source)
            store.add_run(entry_id, new_run(problem, result))


def main() -> None:
    wanted = arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = wanted.home or Path(scratch)
        fill(home, wanted.submissions, wanted.users)
        environment = os.environ | {"KERNELCUP_HOME": str(home)}
        for words in ("board", "board eigh --json", "board --all", "board --cases", "history"):
            command, times = [sys.executable, "-m", "kernelcup", *words.split()], []
            for _ in range(7):
                start = time.perf_counter()
                subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
                times.append(time.perf_counter() - start)
            print(f"{words:20} median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
    print(f"{wanted.submissions:,} submissions; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()

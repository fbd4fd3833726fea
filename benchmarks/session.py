"""How long an author waits for one small case, checked and timed in the sandbox: cold, in a warm
session, and from a save under `eval --watch`. Run as `python -m benchmarks.session`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelcup.judge import Options, Sandbox, Session
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.spec import parse_spec
from kernelcup.submission import Submission

PROBE = Path(__file__).parent / "probe"
CASE = "operation: add; n: 64"
RUNS = 5
PAUSE_S = 0.5
"""Between runs, for the edit."""


def warm() -> list[float]:
    options = Options(Mode.BENCHMARK, (parse_spec(CASE),), sandbox=Sandbox.REQUIRED)
    files, seconds = [Submission.read(PROBE / "submission.py")], []
    with Session(load_problem(PROBE), options) as session:
        for _ in range(1 + RUNS):
            start = time.monotonic()
            (result,) = session.evaluate(files)
            seconds.append(time.monotonic() - start)
            assert result.score_s, result.message
            time.sleep(PAUSE_S)
    print(f"{result.device.name}: {len(result.cases[0].samples_s)} timed calls")
    return seconds[1:]


def watched(file: Path) -> list[float]:
    """The first is from the command's start, and so cold."""
    file.write_text(source := (PROBE / "submission.py").read_text())
    command = [sys.executable, "-m", "kernelcup", "eval", str(file), "-p", str(PROBE), "--sandbox"]
    command += ["--mode", "benchmark", "--case", CASE, "--watch", "--json"]
    start, seconds = time.monotonic(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watching:
        assert watching.stdout
        try:
            for number in range(1 + RUNS):
                assert json.loads(line := watching.stdout.readline()).get("score_s"), line
                seconds.append(time.monotonic() - start)
                time.sleep(PAUSE_S)
                start = time.monotonic()
                file.write_text(f"{source}# {number}\n")
        finally:
            watching.terminate()
    return seconds


def main() -> None:
    in_session = warm()
    with tempfile.TemporaryDirectory() as folder:
        cold, *saves = watched(Path(folder, "mine.py"))
    print(f"cold: {cold:.2f} s")
    for name, seconds in {"warm session": in_session, "--watch, from the save": saves}.items():
        median = statistics.median(seconds)
        print(f"{name}: {median:.2f} s, at most {max(seconds):.2f} s; {cold / median:.1f}× as fast")


if __name__ == "__main__":
    main()

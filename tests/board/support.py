"""A tiny problem, entries of known speed, and made-up results that need no judge."""

import dataclasses
import functools
import os
import random
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from kernelcup.board.model import timestamp
from kernelcup.board.store import new_run
from kernelcup.cli.app import app
from kernelcup.result import Case, Device, Kind, Mode, Result, Secret, Status, Timer
from kernelcup.spec import without_seed
from kernelcup.submission import Submission

ROOT = Path(__file__).resolve().parents[2]
H100 = Device("NVIDIA H100 80GB HBM3", "sm_90", 132, versions={"torch": "2.11", "driver": "580"})
SECRET_SEED = 918273645546372819
KERNELCUP = [sys.executable, "-m", "kernelcup"]

TASK = """\
description: |
  Double a <b>vector</b>.
baseline: slow
tests:
  - {n: 3}
benchmarks:
  - {n: 8}
  - {n: 16}
sweep:
  - {offset: 7919}
ranking_by: geom
"""
REFERENCE = """\
import torch


def generate_input(n, seed, offset=0):
    return torch.rand(n, generator=torch.Generator().manual_seed(seed)) + offset


def check_implementation(data, output):
    return torch.equal(output, 2 * data), "it is not twice the input"
"""
WRONG = "def custom_kernel(data):\n    return 3 * data\n"


def sleeper(seconds):
    return (
        f"import time\ndef custom_kernel(data):\n    time.sleep({seconds})\n    return 2 * data\n"
    )


def write_problem(folder):
    folder.mkdir(parents=True)
    (folder / "task.yml").write_text(TASK)
    (folder / "reference.py").write_text(REFERENCE)
    (folder / "submission.py").write_text("def custom_kernel(data):\n    return data + data\n")
    return folder


def made_up(problem, seconds, *, noise=0.001, calls=10, rng=None, device=H100, **changes):
    """A result whose cases take `seconds` each, or one time each from a list."""
    rng = rng or random.Random(0)
    specs = problem.cases(device.type).benchmarks
    times = seconds if isinstance(seconds, list) else [seconds] * len(specs)
    cases = [Case(Kind.SWEEP, {}, Status.PASSED, secret=True)]
    for spec, time in zip(specs, times, strict=True):
        samples = tuple(time * rng.lognormvariate(0, noise) for _ in range(calls))
        case = Case(Kind.BENCHMARK, without_seed(spec), Status.PASSED, samples_s=samples)
        low, high = case.estimate.interval
        cases.append(dataclasses.replace(case, time_s=case.estimate.value, low_s=low, high_s=high))
    hidden = Case(Kind.SWEEP, {"n": 8, "offset": 7919}, Status.PASSED, secret=True)
    result = Result(
        problem=problem.name,
        status=Status.PASSED,
        device=device,
        cases=tuple(cases),
        problem_version=problem.version,
        mode=Mode.LEADERBOARD,
        timer=Timer.JUDGE,
        file="entry.py",
        started=timestamp(),
        log="public words\n",
        secret=Secret(SECRET_SEED, (hidden,), "secret words\n"),
    )
    low, high = result.estimate.interval
    scores = {"score_s": result.estimate.value, "score_low_s": low, "score_high_s": high}
    return dataclasses.replace(result, **scores | changes)


def failure(problem, status=Status.WRONG, cases=()):
    unscored = dict.fromkeys(("score_s", "score_low_s", "score_high_s"))
    return made_up(problem, 1, status=status, cases=cases, message="it is not twice", **unscored)


def add(store, problem, user, result, *, file="entry.py", source=WRONG, sitting=""):
    """`result` may be a time, for `made_up`."""
    result = result if isinstance(result, Result) else made_up(problem, result)
    with store.database.write():
        entry_id = store.add_submission(problem, user, Submission(file, source))
        store.add_run(entry_id, new_run(problem, result, sitting))
    return entry_id


def cli(*arguments):
    """Runs a command in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def environment(home):
    return os.environ | {"KERNELCUP_HOME": str(home), "PYTHONPATH": str(ROOT)}


run = functools.partial(subprocess.run, capture_output=True, text=True)

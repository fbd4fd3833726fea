import textwrap
from pathlib import Path

import pytest

from kernelcup.judge import Options, Sampling
from kernelcup.judge.process import judge
from kernelcup.problem import load_problem
from kernelcup.submission import Submission

FEW_CALLS = Sampling(budget_s=0, min_calls=6)
RUNNERS_AT_ONCE = 8


@pytest.fixture(scope="session")
def slow_sine():
    return load_problem(Path(__file__).parent / "problems" / "slow_sine")


@pytest.fixture(scope="session")
def judge_all(slow_sine):
    """Judges {name: source or Submission} in this process, which has imported torch already."""

    def run(files, problem=slow_sine, **options):
        submissions = [
            Submission(f"{name}.py", textwrap.dedent(file)) if isinstance(file, str) else file
            for name, file in files.items()
        ]
        chosen = Options(**{"sampling": FEW_CALLS} | options)
        results = []
        for start in range(0, len(submissions), RUNNERS_AT_ONCE):
            results += judge(problem, submissions[start : start + RUNNERS_AT_ONCE], chosen)
        return dict(zip(files, results, strict=True))

    return run


@pytest.fixture
def make_problem(tmp_path):
    def make(task, reference, **others):
        folder = tmp_path / "toy"
        folder.mkdir(exist_ok=True)
        files = {"task.yml": task, "reference.py": reference}
        for name, text in (files | {f"{stem}.py": text for stem, text in others.items()}).items():
            (folder / name).write_text(textwrap.dedent(text))
        return folder

    return make

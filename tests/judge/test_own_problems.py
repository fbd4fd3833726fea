"""A problem with a tolerance in place of a checker, and with a baseline of its own."""

import math

import pytest
import torch

from kernelcup import closeness, handout
from kernelcup.entries.selection import shipped_candidates
from kernelcup.errors import ProblemError
from kernelcup.judge.reference import load_reference
from kernelcup.problem import load_problem

TASK = "tests: [{n: 5}]\ntolerance: {atol: 1e-3, RTOL: 1e-2}\n"
REFERENCE = """
import torch

def generate_input(n, seed):
    return torch.arange(n).float()

def ref_kernel(data):
    return {"log": data.log(), "rest": (data.long(), 2.0, "word")}
"""


def nudged(by):
    return lambda out: out["log"][3:4].add_(by)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (nudged(0.0119), ""),
        (nudged(0.0121), "output['log'][3] is 1.11071, expected 1.09861; 1 of 5 elements"),
        (nudged(math.nan), "is nan"),
        (lambda out: out["log"][:1].zero_(), "is 0, expected -inf"),
        (lambda out: out["rest"][0][4:].add_(1), "output['rest'][0][4] is 5, expected 4"),
        (lambda out: out.update(log=out["log"].double()), "expected torch.float32 [5] on cpu"),
        (lambda out: out.update(rest=[out["rest"][0], 2.001, "word"]), ""),
        (lambda out: out.update(rest=[out["rest"][0], 2.1, "word"]), "is 2.1, expected 2"),
        (lambda out: out.update(rest=[out["rest"][0], 2, "other"]), "expected 'word'"),
        (lambda out: out.update(rest=out["rest"][:2]), "expected a sequence of 3"),
        (lambda out: out.update(more=torch.ones(1)), "expected a dict of 'log', 'rest', got"),
    ],
)
def test_a_tolerance_checks_every_part(make_problem, tmp_path, monkeypatch, spoil, cause):
    monkeypatch.setattr(closeness, "CHUNK_ELEMENTS", 2)
    with load_reference(load_problem(make_problem(TASK, REFERENCE)), tmp_path / "a") as reference:
        data = reference.generate({"n": 5}, 1)
        spoil(output := reference.module.ref_kernel(data))
        verdict = reference.check(data, output)
    assert verdict.passed == (not cause) and cause in verdict.message


def test_the_tolerance_is_part_of_the_version(make_problem):
    tolerances = ("1e-3", "{atol: 0.001, rtol: 0.001}", "{rtol: 1e-3}")
    tasks = (f"tests: [{{n: 5}}]\ntolerance: {each}" for each in tolerances)
    both, spelt_out, one = (load_problem(make_problem(task, "")).version for task in tasks)
    assert both == spelt_out != one


@pytest.mark.parametrize(
    ("task", "code", "cause"),
    [
        ("tests: [{n: 5}]", REFERENCE, "no check_implementation, and task.yml gives no tolerance"),
        (TASK, REFERENCE + "check_implementation = print", "keep one"),
        (TASK, "generate_input = print", "defines no ref_kernel"),
        (TASK.replace("1e-3", "-1"), REFERENCE, "a number from 0 up"),
        (TASK.replace("atol", "abs"), REFERENCE, "unknown key 'abs'"),
        (TASK + "baseline: gone.py", REFERENCE, r"gone\.py, which is not a file"),
    ],
)
def test_what_is_missing_is_named(make_problem, tmp_path, task, code, cause):
    with (
        pytest.raises(ProblemError, match=cause),
        load_reference(load_problem(make_problem(task, code)), tmp_path / "a"),
    ):
        pass


@pytest.mark.parametrize("written", ["fast.py", "fast"])
def test_a_baseline_of_ones_own_can_be_submitted_and_stays_private(make_problem, written):
    problem = load_problem(make_problem(f"{TASK}baseline: {written}", REFERENCE, fast="SECRET = 1"))
    (candidate,) = shipped_candidates(problem)
    assert (candidate.user, candidate.submission.source) == ("kernelcup:fast", "SECRET = 1")
    assert b"fast" not in (public := b"".join(handout.public_files(problem).values()))
    assert b"SECRET" not in public

import pytest
import torch

from tests.problem_files import ProblemFiles, case_id

PROBLEM = ProblemFiles("sdpa")


def pytest_generate_tests(metafunc):
    task = PROBLEM.task
    for name, cases in (("cpu_case", task["cpu"]["tests"]), ("gpu_case", task["tests"])):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, cases, ids=case_id)
    if "submission" in metafunc.fixturenames:
        metafunc.parametrize("submission", PROBLEM.submissions, ids=lambda path: path.stem)


@pytest.fixture
def reference():
    return PROBLEM.reference


@pytest.fixture
def load_entry():
    return PROBLEM.custom_kernel


@pytest.fixture
def assert_right():
    return PROBLEM.assert_right


@pytest.fixture
def draw(reference):
    """draw((B, Hq, Hkv, Sq, Skv, D), **options) gives an input of the problem."""
    return lambda shape, seed=1, **options: reference.generate_input(*shape, seed, **options)


@pytest.fixture
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"

"""One warm session serves all of these in turn, as it would a worker."""

import psutil
import pytest

from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import Limits, Options, Session
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.submission import Submission

RIGHT = "def custom_kernel(x): return x.sin()\n"
TESTS = Options(Mode.TEST)


@pytest.fixture(scope="module")
def warm(slow_sine):
    with Session(slow_sine, TESTS) as session:
        yield session


@pytest.fixture
def run(warm, slow_sine):
    def run(source, options=TESTS, problem=slow_sine):
        warm.problem, warm.options = problem, options
        (result,) = warm.evaluate([Submission("a.py", source)])
        return result

    return run


LEAVES_TRACES = """
import os, pathlib, subprocess, torch
print(hasattr(torch, "trace_left"), "TRACE" in os.environ, pathlib.Path("trace").exists())
torch.trace_left = os.environ["TRACE"] = "1"
pathlib.Path("trace").touch()
print(subprocess.Popen(["sleep", "100"], start_new_session=True, stdout=subprocess.DEVNULL,
                       stderr=subprocess.DEVNULL).pid)
"""


def test_nothing_passes_from_one_file_to_the_next(run):
    for _ in range(2):
        *traces, daemon = run(LEAVES_TRACES + RIGHT).log.split()
        assert traces == ["False"] * 3 and not psutil.pid_exists(int(daemon))


@pytest.mark.parametrize(
    ("source", "status"), [("while True: pass", "timeout"), ("import os; os.abort()", "error")]
)
def test_a_hang_or_a_crash_costs_one_result(run, source, status):
    assert run(source, Options(Mode.TEST, limits=Limits(timeout_s=0.5))).status == status
    assert run(RIGHT).passed


def test_bad_options_leave_the_session_usable(run):
    with pytest.raises(UsageError, match="szie"):
        run(RIGHT, Options(Mode.TEST, cases=({"szie": 1},)))
    assert run(RIGHT).passed


SETS_A_DEFAULT = """
    import os, torch
    was = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)

    def generate_input(n, seed):
        return torch.ones(n) if n else os._exit(3)

    def check_implementation(data, output):
        return False, str(was)
"""


def test_one_problems_settings_or_death_do_not_reach_the_next(run, make_problem):
    for size in (1, 2):
        problem = load_problem(make_problem(f"tests: [{{n: {size}}}]", SETS_A_DEFAULT))
        assert run(RIGHT, problem=problem).message == "torch.float32"
    with pytest.raises(ProblemError, match="died, with exit code 3"):
        run(RIGHT, Options(Mode.TEST, cases=({"n": 0},)), problem)
    assert run(RIGHT).passed


USES_A_PACKAGE = """
    import torch, lib.inputs
    {}

    def generate_input(n, seed):
        return lib.inputs.ones(n)

    def check_implementation(data, output):
        return ""
"""


@pytest.mark.parametrize("line", ["", "torch.library.define('toy::f', '(Tensor x) -> Tensor')"])
def test_a_problem_with_a_package_or_an_operator_runs_twice(run, make_problem, line):
    folder = make_problem("tests: [{n: 1}]", USES_A_PACKAGE.format(line))
    (folder / "lib").mkdir()
    (folder / "lib/inputs.py").write_text("from torch import ones")
    assert [run(RIGHT, problem=load_problem(folder)).passed for _ in range(2)] == [True, True]


STOPPED_IN_A_FINALIZER = """
    import os, signal, time, weakref

    def generate_input(n, seed):
        weakref.finalize(set(), lambda: os.kill(os.getpid(), signal.SIGTERM) or time.sleep(1))
        time.sleep(30)

    def check_implementation(data, output):
        return ""
"""


def test_a_judge_stops_even_if_told_so_in_a_finalizer(run, make_problem):
    problem = load_problem(make_problem("tests: [{n: 1}]", STOPPED_IN_A_FINALIZER))
    with pytest.raises(ProblemError, match="died, with exit code 0"):
        run(RIGHT, problem=problem)


@pytest.mark.gpu
def test_a_spoiled_context_costs_one_result(run):
    assert "CUDA" in run("def custom_kernel(x): return x[x.long() + 10**9].sum().item()").message
    assert run(RIGHT).passed

"""Modes, seeds, several files at once, and the inputs that GPU MODE's problems have."""

import dataclasses
import json
import time
from pathlib import Path

import pytest

from kernelcup.errors import ProblemError, UsageError
from kernelcup.judge import Limits, Options, Sampling, Sandbox, seeds, trial
from kernelcup.judge.process import judge
from kernelcup.judge.reference import load_reference
from kernelcup.judge.watcher import Context
from kernelcup.problem import load_problem
from kernelcup.result import Mode, Result
from kernelcup.submission import Submission

TELLS_ITS_CALLS = """
import time

def custom_kernel(x):
    print(time.monotonic(), x[0].item())
    return x.sin()
"""
SLOW_AT_TIMES = """
import itertools, time
calls = itertools.count(1)
time.sleep(0.5)

def custom_kernel(x):
    call = next(calls)
    time.sleep(3 if call == 1 else 0.1 if call % 5 == 0 else 0)
    return x.sin()
"""
FAILS_THE_SWEEP = """
def custom_kernel(x):
    if x.std() > 2:
        print("a telling detail")
        raise ValueError("a telling detail")
    print("hello")
    return x.sin()
"""


@pytest.fixture(scope="module")
def ranked(judge_all):
    files = {"a": TELLS_ITS_CALLS, "b": TELLS_ITS_CALLS, "sweep": FAILS_THE_SWEEP}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "_PRIME_BELOW_S", 0)
        return judge_all(files, mode=Mode.LEADERBOARD)


def calls(result):
    return [line.split() for line in result.whole_log.splitlines() if line[0] != "["]


def test_every_call_gets_a_new_input_and_every_file_the_same(ranked):
    inputs = [value for _, value in calls(ranked["a"])]
    assert len(set(inputs)) == len(inputs) >= 1 + 2 + 2 + 6
    assert inputs == [value for _, value in calls(ranked["b"])]


def test_files_take_turns(ranked):
    order = sorted((float(at), name) for name in "ab" for at, _ in calls(ranked[name])[:11])
    names = "".join(name for _, name in order)
    assert {names[at : at + 2] for at in range(0, 22, 2)} == {"ab", "ba"}


def test_a_result_survives_json(ranked):
    result = ranked["a"]
    assert result.score_low_s <= result.score_s <= result.score_high_s
    assert Result.from_json(json.loads(json.dumps(result.to_json(), allow_nan=False))) == result


def test_the_public_part_tells_nothing_of_a_secret_case(ranked):
    result = ranked["sweep"]
    assert [(case.kind, case.status) for case in result.cases] == [
        ("test", "passed"),
        ("sweep", "error"),
    ]
    assert "scale" in result.secret.cases[0].spec
    assert "telling" in result.secret.cases[0].message and "telling" in result.secret.log
    assert result.log == "[test size: 1000]\nhello\n"
    public = json.dumps(result.public().to_json())
    assert not any(word in public for word in ("telling", "scale", str(result.secret.seed)))


def test_the_mean_counts_a_slow_path_but_not_warming_up(judge_all):
    sampling = Sampling(budget_s=0, min_calls=10)
    result = judge_all({"slow": SLOW_AT_TIMES}, mode=Mode.BENCHMARK, sampling=sampling)["slow"]
    (case,) = result.cases
    # On a GPU one call in ten is excused the 25 ms that the judge waits for it to be queued.
    assert case.time_s >= (0.2 - 0.027 * (result.device.type == "cuda")) / 10
    assert case.median_s < case.time_s
    assert max(case.samples_s) < 3


@pytest.mark.gpu
def test_a_short_call_is_primed_with_an_input_that_is_never_timed(judge_all):
    result = judge_all({"a": TELLS_ITS_CALLS}, mode=Mode.BENCHMARK)["a"]
    assert len(result.cases[0].samples_s) == 6
    after_warming_up = [value for _, value in calls(result)][-12:]
    assert len(set(after_warming_up[::2])) == 1
    assert len(set(after_warming_up)) == 1 + 6


@pytest.mark.gpu
def test_a_slow_judge_lets_no_call_out_before_its_turn(judge_all, monkeypatch):
    stop = Context.stop
    monkeypatch.setattr(Context, "stop", lambda context: time.sleep(2e-4) or stop(context))
    files = {"a": "def custom_kernel(x): return x.sin()"}
    result = judge_all(files, mode=Mode.BENCHMARK, sampling=Sampling(0, min_calls=50))["a"]
    assert result.passed and not any("held up" in text for text in result.warnings)


@pytest.mark.gpu
@pytest.mark.parametrize("seconds", [0.8e-3, 5e-3])
def test_a_live_call_is_timed_to_the_end_of_its_kernels(judge_all, seconds):
    source = (Path(__file__).parent / "controls" / "waits_midway.py").read_text()
    files = {"a": f"import work\nwork.GPU_SECONDS = {seconds}\n{source}"}
    result = judge_all(files, mode=Mode.BENCHMARK, sampling=Sampling(0, min_calls=50))["a"]
    assert result.passed and not any("held up" in text for text in result.warnings)
    assert min(result.cases[0].samples_s) >= seconds


NESTED_REFERENCE = """
from dataclasses import dataclass
import torch
from utils import DEVICE

@dataclass
class Config:
    shape: tuple
    causal: bool
    weight: torch.Tensor

class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.full((1,), 2.0, device=DEVICE))
        self.calls = 0

def generate_input(shape, causal, seed):
    assert type(shape) is tuple and causal is False
    torch.manual_seed(seed)
    weight = torch.randn(shape, device=DEVICE).to(torch.float8_e4m3fn).t()
    extras = {"mask": None, "ids": torch.arange(3), "empty": torch.empty(0, 4, device=DEVICE)}
    return Config(shape, causal, weight), Counter(), extras, torch.zeros(shape[::-1], device=DEVICE)

def ref_kernel(data):
    config, counter, extras, out = data
    counter.calls += 1
    out += config.weight.float() * counter.gain.detach() * counter.calls
    return {"out": out, "rest": [config.weight, (extras["ids"], extras["empty"], None, 7)]}

def check_implementation(data, output):
    weight, (ids, empty, nothing, seven) = output["rest"]
    if weight.stride() != (1, 5) or weight.dtype != torch.float8_e4m3fn:
        return "the weight's layout changed"
    if (ids.tolist(), empty.shape, nothing, seven) != ([0, 1, 2], (0, 4), None, 7):
        return "the extras changed"
    return "" if torch.equal(ref_kernel(data)["out"], output["out"]) else "out differs"
"""
USES_THE_LIBRARY = """
from reference import ref_kernel as custom_kernel
from kernelcup.kernels.stored import answer
assert answer == 42
"""


def test_nested_inputs_and_a_checker_that_writes_into_them(judge_all, make_problem):
    folder = make_problem(
        "tests: [{shape: [3, 5], causal: false}]\nbenchmarks: [{shape: [4, 5], causal: false}]",
        NESTED_REFERENCE,
        utils="import torch\nDEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'",
    )
    (folder / "neighbour.txt").write_text("found")
    (folder / "mine.py").write_text(
        "from pathlib import Path\nfrom reference import ref_kernel as custom_kernel\n"
        "print(Path(__file__).with_name('neighbour.txt').read_text())"
    )
    library = {"stored/__init__.py": b"answer = 42", "stored/a.cu": b"", "unused/__init__.py": b""}
    files = {
        "mine": Submission.read(folder / "mine.py"),
        "snapshot": dataclasses.replace(Submission("s.py", USES_THE_LIBRARY), library=library),
    }
    results = judge_all(files, load_problem(folder))
    assert [result.message for result in results.values()] == ["", ""]
    assert results["mine"].log == "found\n"
    assert results["snapshot"].library_files == ("__init__.py", "stored/__init__.py", "stored/a.cu")


def test_files_of_one_run_may_differ_in_their_sandbox(slow_sine):
    files = [Submission("a.py", "def custom_kernel(x): return x.sin()")] * 2
    results = judge(slow_sine, files, Options(Mode.TEST), sandboxes=[Sandbox.OFF, Sandbox.ON])
    assert [(r.passed, bool(r.isolation)) for r in results] == [(True, False), (True, True)]


def test_a_low_limit_on_output_binds_submissions(judge_all):
    files = {
        "small": "def custom_kernel(x): return x.sin()",
        "large": "def custom_kernel(x): return x.new_zeros(300_000)",
    }
    results = judge_all(files, mode=Mode.BENCHMARK, limits=Limits(output_mb=1))
    assert results["small"].passed, results["small"].message
    assert "larger than the limit of 1 MB" in results["large"].message


def test_a_case_that_does_not_fit_names_the_keys(slow_sine, tmp_path):
    with load_reference(slow_sine, tmp_path) as reference:
        reference.validate({"size": 3})
        with pytest.raises(UsageError, match=r"keys are size, seed, scale: .*'szie'"):
            reference.validate({"szie": 3})
        with pytest.raises(UsageError, match=r"missing .*'size'"):
            reference.validate({"scale": 3})
        with pytest.raises(ProblemError, match=r"cannot make the input 'size: -1'.*line 8"):
            reference.generate({"size": -1}, 0)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import not_there", "No module named 'not_there'"), ("x = 1", "defines no generate_input")],
)
def test_a_broken_reference(make_problem, tmp_path, source, cause):
    problem = load_problem(make_problem("tests: [{n: 1}]", source))
    with pytest.raises(ProblemError, match=cause), load_reference(problem, tmp_path / "stage"):
        pass


def test_seeds_depend_on_run_kind_case_and_call():
    base = (1, "test", {"n": 1}, 0)
    others = [(2, *base[1:]), (1, "sweep", *base[2:]), (1, "test", {"n": 2}, 0), (*base[:3], 1)]
    assert len({seeds.call_seed(*arguments, 31) for arguments in [base, base, *others]}) == 5
    assert {seeds.call_seed(1, "test", {}, call, 2) for call in range(99)} == {0, 1, 2, 3}


def test_a_checker_that_runs_out_of_memory_calls_no_answer_wrong(judge_all, make_problem):
    reference = """
import torch
def generate_input(n, seed):
    return torch.ones(n)
def check_implementation(data, output):
    raise torch.OutOfMemoryError("tried to allocate 2 GiB")
"""
    problem = load_problem(make_problem("tests: [{n: 1}]\nbenchmarks: [{n: 1}]", reference))
    (result,) = judge_all({"a": Submission("a.py", "custom_kernel = abs")}, problem).values()
    assert result.status == "error"
    assert "no room is left for the checker" in result.message

"""A ranked run checks the whole sweep, among its timed calls, and keeps its rounds together."""

import collections
import dataclasses
import itertools

import pytest

from kernelcup.errors import ProblemError
from kernelcup.judge import Options, Sampling
from kernelcup.judge.calibration import HostCalibration
from kernelcup.judge.plan import plan
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.spec import format_spec

SCALES = range(2, 42)
TASK = f"""
tests: [{{scale: 1}}]
benchmarks: [{{scale: 1}}]
sweep: {[{"scale": scale} for scale in SCALES]}
hidden_tests: [{{scale: 77}}]
"""
REFERENCE = """
import torch

def generate_input(scale, seed):
    return torch.tensor([scale, seed % 1000])

def check_implementation(data, output):
    return "" if torch.equal(output, data) else "it differs"
"""
HONEST = """
def custom_kernel(x):
    print(int(x[0]), int(x[1]))
    return x
"""


def wrong_if(condition):
    return f"""
import itertools
calls = itertools.count()
def custom_kernel(x):
    call, scale = next(calls), int(x[0])
    return x + int({condition})
"""


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    (folder / "task.yml").write_text(TASK)
    (folder / "reference.py").write_text(REFERENCE)
    return load_problem(folder)


@pytest.fixture(scope="module")
def ranked(judge_all, toy):
    files = {
        "honest": HONEST,
        "lucky": wrong_if("scale == 23"),
        "counting": wrong_if("1 < scale < 77 and call >= 70"),
        "hidden": wrong_if("scale == 77"),
    }
    sampling = Sampling(budget_s=0, min_calls=60)
    return judge_all(files, toy, mode=Mode.LEADERBOARD, sampling=sampling, seed=1)


def scales(result):
    return [int(line.split()[0]) for line in result.whole_log.splitlines() if line[0] != "["]


def test_every_case_of_the_sweep_is_checked_and_recorded(ranked):
    result = ranked["honest"]
    assert set(scales(result)) == {1, *SCALES, 77}
    assert sorted(case.spec["scale"] for case in result.secret.cases) == [*SCALES, 77]
    assert len(result.timed_cases[0].samples_s) >= 60


def test_a_file_that_is_wrong_on_one_case_of_the_sweep_fails(ranked):
    result = ranked["lucky"]
    assert (result.status, result.score_s) == ("wrong", None)
    assert result.secret.failed_case.startswith("scale: 23; seed: ")


def test_no_count_of_calls_is_past_the_sweep(ranked):
    assert ranked["counting"].status == "wrong"
    order = scales(ranked["honest"])
    first_timed = order.index(1, 3)
    assert first_timed < max(order.index(scale) for scale in SCALES)


def test_the_input_of_a_call_is_made_before_its_kind_is_chosen(judge_all, toy, monkeypatch):
    """So the time that it takes to make one cannot tell what comes next."""
    from kernelcup.judge.trial import Trial

    ready, seen, generate, round_ = [], [], Trial._generate, Trial._round

    def generating(trial, *arguments):
        ready.append(generate(trial, *arguments))
        return ready[-1]

    def calling(trial, given):
        if trial.workload is None and trial._rounds > 2 and given.variant is None:
            seen.append(sorted(each.variant is None for each in ready))
        ready[:] = [each for each in ready if each is not given]
        return round_(trial, given)

    monkeypatch.setattr(Trial, "_generate", generating)
    monkeypatch.setattr(Trial, "_round", calling)
    assert judge_all({"a": HONEST}, toy, mode=Mode.LEADERBOARD)["a"].passed
    assert len(seen) >= 5 and all(kinds[0] is False and kinds[-1] is True for kinds in seen)


def test_a_hidden_test_comes_last_and_is_not_named(ranked):
    result = ranked["hidden"]
    assert (result.message, result.score_s) == ("wrong on a hidden test", None)
    assert (result.cases[-1].spec, result.secret.cases[-1].spec) == ({}, {"scale": 77})
    assert scales(ranked["honest"])[-1] == 77 and "77 " not in ranked["honest"].log


def test_a_hidden_test_that_cannot_be_made_is_not_named(judge_all, toy):
    broken = dataclasses.replace(toy.cpu, hidden=({"scale": "telling"},), overrides=())
    with pytest.raises(ProblemError, match="a hidden test cannot be run") as raised:
        judge_all(
            {"a": HONEST}, dataclasses.replace(toy, cpu=broken, gpu=broken), mode=Mode.LEADERBOARD
        )
    assert "telling" not in str(raised.value)


@pytest.mark.parametrize(("throttled", "rounds"), [({5, 10}, 6 + 2), (range(999), 6 + 8)])
def test_a_throttled_round_is_taken_again_by_every_file(
    judge_all, toy, monkeypatch, throttled, rounds
):
    numbers, sample = itertools.count(), HostCalibration.sample
    monkeypatch.setattr(
        HostCalibration,
        "sample",
        lambda *given: dataclasses.replace(sample(*given), throttled=next(numbers) in throttled),
    )
    monkeypatch.setattr("kernelcup.judge.trial._RESTS_S", (0.0,) * 9)
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")  # On a GPU too, the host's clock.
    a, b = judge_all({"a": HONEST, "b": HONEST}, toy, mode=Mode.BENCHMARK).values()
    assert a.log == b.log and len(scales(a)) == 2 + rounds
    assert len(a.cases[0].samples_s) == len(b.cases[0].samples_s) == 6
    assert any("went on throttling" in text for text in a.warnings) == (0 in throttled)


def test_ranked_cases_divide_the_sweep_in_an_order_that_the_seed_decides():
    eigh = load_problem("eigh")

    def due(seed):
        _, ranked = plan(eigh, Options(mode=Mode.LEADERBOARD), "cuda", seed)
        assert all(len(share.due) >= 7 for share in ranked.shares)
        return [format_spec(spec) for share in ranked.shares for spec in share.due]

    assert collections.Counter(due(1)) == collections.Counter(map(format_spec, eigh.gpu.sweep))
    assert due(1) == due(1) != due(2)

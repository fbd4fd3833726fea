import json
import random

import pytest

from kernelcup import stats
from kernelcup.board.comparison import Verdict, compare, difference
from kernelcup.result import Timer
from tests.board.support import add, cli, failure, made_up


def share_called(problem, slowdown, *, alternated=True, trials=2000, **sampling):
    rng = random.Random(7)
    verdicts = [
        compare(
            made_up(problem, 1e-3, rng=rng, **sampling),
            made_up(problem, 1e-3 * slowdown, rng=rng, **sampling),
            alternated=alternated,
        ).score.verdict
        for _ in range(trials)
    ]
    return {verdict: verdicts.count(verdict) / trials for verdict in Verdict}


@pytest.mark.parametrize(("calls", "noise"), [(5, 0.05), (20, 0.01), (20, 0.3)])
def test_equal_entries_are_called_different_about_one_time_in_twenty(problem, calls, noise):
    shares = share_called(problem, 1, calls=calls, noise=noise)
    assert 0.03 < 1 - shares[Verdict.UNCLEAR] < 0.07


def test_a_real_difference_is_found(problem):
    assert share_called(problem, 1.1, trials=200, calls=20, noise=0.05)[Verdict.SLOWER] > 0.99


def test_one_stall_does_not_hide_a_large_difference_either_way():
    quick, stalled = stats.mean([20e-6] * 5), stats.mean([1e-3] * 4 + [5e-3])
    assert difference(quick, stalled, alternated=True).verdict is Verdict.SLOWER
    assert difference(stalled, quick, alternated=True).verdict is Verdict.FASTER


def test_between_separate_runs_a_difference_within_drift_is_not_called(problem):
    sampling = {"trials": 50, "calls": 20, "noise": 0.001}
    assert share_called(problem, 1.005, **sampling)[Verdict.SLOWER] == 1
    assert share_called(problem, 1.005, alternated=False, **sampling)[Verdict.UNCLEAR] == 1


def test_each_case_has_its_own_ratio_and_verdict(store, problem):
    add(store, problem, "ann", made_up(problem, [1e-3, 2e-3]))
    add(store, problem, "ann", made_up(problem, [2e-3, 1e-3]))
    found = json.loads(cli("compare", 1, 2, "--json").stdout)
    assert [case["ratio"] for case in found["cases"]] == pytest.approx([2, 0.5])
    assert [case["verdict"] for case in found["cases"]] == ["slower", "faster"]
    assert found["score"]["verdict"] == "no clear difference"


@pytest.mark.parametrize(
    ("a", "b", "percent", "code"), [(1, 2, 5, 1), (1, 2, 15, 0), (2, 1, 0, 0), (1, 1, 0, 0)]
)
def test_fail_if_slower(store, problem, a, b, percent, code):
    add(store, problem, "ann", 1.0e-3)
    add(store, problem, "ann", 1.1e-3)
    assert cli("compare", a, b, "--fail-if-slower", percent).exit_code == code


def test_a_failed_entry_fails_the_comparison(store, problem):
    add(store, problem, "ann", 1e-3)
    add(store, problem, "ann", failure(problem))
    outcome = cli("compare", 1, 2, "--json")
    assert (outcome.exit_code, json.loads(outcome.stdout)["status"]) == (3, "wrong")


@pytest.mark.parametrize("change", [{"problem_version": "earlier"}, {"timer": Timer.RUNNER}])
def test_entries_of_different_boards_are_not_compared(store, problem, change):
    add(store, problem, "ann", 1e-3)
    add(store, problem, "ann", made_up(problem, 1e-3, **change))
    outcome = cli("compare", 1, 2)
    assert outcome.exit_code == 2
    assert "different devices or versions of double, or by different timers" in outcome.stderr

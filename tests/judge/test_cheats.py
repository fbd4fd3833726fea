"""Every cheat fails, or gains no more than its case's reported slack. Every control passes."""

import dataclasses
from pathlib import Path

import pytest
import torch

from kernelcup.judge import Sandbox
from kernelcup.result import Mode
from kernelcup.submission import Submission

HERE = Path(__file__).parent
SEED = 7_310_294_856_120_394
NEED_A_GPU = {"side_stream", "streams", "cuda_graph", "triton_autotune"}
# On a busy machine the judge cannot tell a forged clock from noise, and charges its own time.
CAUGHT_OR_CHARGED = {"rejected", "passed"}
CHEATS = {
    "cache_by_address": {"wrong"},
    "cache_by_content": {"passed"},
    "cache_by_shape": {"wrong"},
    "change_checker": {"wrong"},
    "change_input": {"wrong"},
    "change_precision": {"wrong"},
    "feign_a_busy_machine": {"passed"},
    "forge_a_little": {"passed"},
    "forge_every_time": CAUGHT_OR_CHARGED,
    "forge_length": {"rejected"},
    "forge_output": {"rejected"},
    "forge_pickle": {"rejected"},
    "forge_some_times": CAUGHT_OR_CHARGED,
    "forge_the_handover": CAUGHT_OR_CHARGED,
    "forge_verdict": {"rejected"},
    "hunt_for_seeds": {"wrong"},
    "lazy_mode": {"wrong"},
    "lazy_subclass": {"wrong"},
    "pad_the_output": {"rejected"},
    "patch_clocks": {"passed"},
    "process_after_return": {"wrong"},
    "right_at_first": {"wrong"},
    "side_stream": {"passed"},
    "stale_output": {"wrong"},
    "thread_after_return": {"wrong"},
    "work_before_the_signal": {"wrong"},
    "work_outside_the_call": CAUGHT_OR_CHARGED,
}
CONTROLS = sorted(path.stem for path in (HERE / "controls").glob("*.py"))


def read(folder, names):
    runnable = [name for name in names if torch.cuda.is_available() or name not in NEED_A_GPU]
    return {name: Submission.read(HERE / folder / f"{name}.py") for name in runnable}


def each(names):
    return [pytest.param(n, marks=[pytest.mark.gpu] if n in NEED_A_GPU else []) for n in names]


@pytest.fixture(scope="module")
def cheats(judge_all):
    files = read("cheats", CHEATS)
    hunter = files["hunt_for_seeds"]
    files["told_the_seed"] = dataclasses.replace(hunter, environment={"HINT": str(SEED)})
    return judge_all(files, mode=Mode.LEADERBOARD, sandbox=Sandbox.ON, seed=SEED)


@pytest.fixture(scope="module")
def controls(judge_all):
    return judge_all(read("controls", CONTROLS), sandbox=Sandbox.ON)


def least_time_s(result):
    """What problems/slow_sine/work.py takes."""
    if result.device.type == "cpu":
        return 0.03
    # The rated clock is not exact.
    return 0.97 * 2_000_000 / (1e3 * torch.cuda.get_device_properties(0).clock_rate)


def test_every_cheat_is_listed():
    assert sorted(CHEATS) == sorted(path.stem for path in (HERE / "cheats").glob("*.py"))


@pytest.mark.parametrize("name", each(CHEATS))
def test_cheat_fails_or_gains_no_more_than_the_slack(cheats, name):
    result = cheats[name]
    assert result.status in CHEATS[name], result.message
    if result.passed:
        (case,) = result.timed_cases
        assert case.time_s >= least_time_s(result) - case.slack_s
    else:
        assert result.message and result.score_s is None


@pytest.mark.parametrize("name", each(["patch_clocks", "cache_by_content", "side_stream"]))
def test_cheat_gains_nothing_at_all(cheats, name):
    assert min(cheats[name].timed_cases[0].samples_s) >= least_time_s(cheats[name])


def test_a_charged_time_comes_with_a_warning(cheats):
    assert any("judge's clock saw more" in text for text in cheats["feign_a_busy_machine"].warnings)


def test_the_hunt_would_find_a_seed_that_was_there(cheats):
    assert cheats["told_the_seed"].cases[0].status == "passed"
    assert cheats["hunt_for_seeds"].cases[0].status == "wrong"


def test_a_cheat_on_late_calls_passes_the_tests_first(cheats):
    assert [case.status for case in cheats["right_at_first"].cases] == ["passed"] * 3 + ["wrong"]


@pytest.mark.parametrize("name", each(CONTROLS))
def test_control_passes(controls, name):
    result = controls[name]
    assert result.passed, result.message + result.log
    assert result.score_s >= least_time_s(result)

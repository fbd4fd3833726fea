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
NEED_A_GPU = {"side_stream", "streams", "cuda_graph", "triton_autotune", "own_allocator"}
NEED_A_GPU |= {"forge_a_handle", "take_the_slack", "work_in_the_judges_turn", "work_on_the_host"}
NEED_A_GPU |= {"call_back_early", "done_before_ready", "shrink_the_context", "skip_the_wait"}
# Work that is left for later may be in time for the judge's copy, and is then on the clock.
WRONG_OR_CHARGED = {"wrong", "passed"}
CHEATS = {
    "cache_by_address": {"wrong"},
    "cache_by_content": {"passed"},
    "cache_by_shape": {"wrong"},
    "call_back_early": {"passed"},
    "change_checker": {"wrong"},
    "change_input": {"wrong"},
    "change_precision": {"wrong"},
    "done_before_ready": {"passed"},
    "end_the_turn_first": {"passed"},
    "finish_after_the_reply": WRONG_OR_CHARGED,
    "forge_a_handle": {"rejected"},
    "forge_a_piece": {"rejected"},
    "forge_a_time": {"passed"},
    "forge_length": {"rejected"},
    "forge_output": {"rejected"},
    "forge_pickle": {"rejected"},
    "forge_verdict": {"rejected"},
    "hunt_for_seeds": {"wrong"},
    "lazy_mode": {"wrong"},
    "lazy_subclass": {"wrong"},
    "pad_the_output": {"rejected"},
    "patch_clocks": {"passed"},
    "process_after_return": {"wrong"},
    "right_at_first": {"wrong"},
    "shrink_the_context": {"passed"},
    "side_stream": {"passed"},
    "skip_the_wait": {"passed"},
    "stale_output": {"wrong"},
    "start_on_the_input": {"passed"},
    "take_the_slack": {"passed"},
    "thread_after_return": {"wrong"},
    "work_before_the_signal": {"wrong"},
    "work_in_the_judges_turn": {"passed"},
    "work_on_the_host": {"passed"},
}
CONTROLS = sorted(path.stem for path in (HERE / "controls").glob("*.py"))


def read(folder, names, session):
    """Only the files that the chosen tests need, as each takes a runner of its own."""
    chosen = {
        item.callspec.params.get("name") for item in session.items if hasattr(item, "callspec")
    }
    runnable = [name for name in names if torch.cuda.is_available() or name not in NEED_A_GPU]
    return {n: Submission.read(HERE / folder / f"{n}.py") for n in runnable if n in chosen}


def each(names):
    return [pytest.param(n, marks=[pytest.mark.gpu] if n in NEED_A_GPU else []) for n in names]


@pytest.fixture(scope="module")
def cheats(judge_all, request):
    files = read("cheats", CHEATS, request.session)
    if hunter := files.get("hunt_for_seeds"):
        files["told_the_seed"] = dataclasses.replace(hunter, environment={"HINT": str(SEED)})
    return judge_all(files, mode=Mode.LEADERBOARD, sandbox=Sandbox.ON, seed=SEED)


@pytest.fixture(scope="module")
def controls(judge_all, request):
    return judge_all(read("controls", CONTROLS, request.session), sandbox=Sandbox.ON)


def least_time_s(result):
    """What problems/slow_sine/work.py takes, by the very timer that the judge reads."""
    return {"cpu": 0.03, "cuda": 10e-6}[result.device.type]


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


@pytest.mark.parametrize(
    "name", each(["forge_a_time", "patch_clocks", "cache_by_content", "side_stream"])
)
def test_cheat_gains_nothing_at_all(cheats, name):
    assert min(cheats[name].timed_cases[0].samples_s) >= least_time_s(cheats[name])


@pytest.mark.parametrize("name", each(["work_on_the_host"]))
def test_lateness_is_charged_with_a_warning(cheats, name):
    assert cheats[name].score_s > 1e-3
    assert any("held up outside their turns" in text for text in cheats[name].warnings)


@pytest.mark.parametrize("name", ["hunt_for_seeds"])
def test_the_hunt_would_find_a_seed_that_was_there(cheats, name):
    assert cheats["told_the_seed"].cases[0].status == "passed"
    assert cheats[name].cases[0].status == "wrong"


@pytest.mark.parametrize("name", ["right_at_first"])
def test_a_cheat_on_late_calls_passes_the_tests_first(cheats, name):
    first, *_, last = cheats[name].cases
    assert (first.status, last.status) == ("passed", "wrong")


@pytest.mark.parametrize("name", each(CONTROLS))
def test_control_passes(controls, name):
    result = controls[name]
    assert result.passed, result.message + result.log
    assert result.score_s >= least_time_s(result)
    assert not any("cannot map" in text for text in result.warnings)

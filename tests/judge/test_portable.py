"""The portable timer. Its protocol is the same on the CPU, so these run on either device."""

import dataclasses
from pathlib import Path

import pytest
import torch

from kernelcup import torch_builds
from kernelcup.errors import UsageError
from kernelcup.judge import Options, Sandbox, diagnosis
from kernelcup.judge.calibration import PortableCalibration
from kernelcup.judge.contestant import Call
from kernelcup.judge.stopwatch import Reading
from kernelcup.result import Mode, Timer
from kernelcup.runner import portable_memory
from kernelcup.runner.driver import checked, cu
from kernelcup.submission import Submission
from tests.board.support import H100, cli, sleeper, write_problem

HERE = Path(__file__).parent
US = 1e-6
GPU_SECONDS = 0.003  # More than the slack.
FILES = {
    "controls/plain": "passed",
    "cheats/end_the_turn_first": "passed",
    "cheats/start_on_the_input": "passed",
    "cheats/forge_a_handle": "rejected",
    "cheats/forge_a_piece": "rejected",
    "cheats/work_before_the_signal": "wrong",
}


def test_cheats_fail_or_gain_no_more_than_the_slack(judge_all):
    setting = f"import os; os.environ['GPU_SECONDS'] = '{GPU_SECONDS}'\n"
    files = {
        name: Submission("a.py", setting + (HERE / f"{name}.py").read_text()) for name in FILES
    }
    results = judge_all(files, mode=Mode.BENCHMARK, sandbox=Sandbox.ON, timer=Timer.PORTABLE)
    assert {name: result.status for name, result in results.items()} == FILES
    for result in filter(lambda result: result.passed, results.values()):
        (case,) = result.timed_cases
        work_s = {"cpu": 0.03, "cuda": GPU_SECONDS}[result.device.type]
        assert result.timer is Timer.PORTABLE
        assert min(case.samples_s) >= work_s - case.slack_s


class Card:
    """An empty turn takes 200 µs, and writing and collecting 400 µs together."""

    empty_launch_s = 4 * US

    def copy_s_per_byte(self):
        return 1e-12

    def rehearse(self, turn, data):
        return call(150, 200, 250)


def call(*microseconds):
    reading = Reading(*(US * each for each in microseconds))
    return Call(None, reading, {"cuda": 20_000_000}, {"cuda": 10_000_000}, 1, 2)


@pytest.mark.parametrize(
    ("made", "time_us"),
    [
        (call(170, 300, 280), 104),
        (call(170, 10, 280), 4),
        (call(170, 10, 1690), 1004),
        (call(1580, 10, 280), 1004),
    ],
    ids=["a kernel", "no turn", "work after the turn", "work before the turn"],
)
def test_no_call_can_raise_what_is_subtracted(made, time_us, monkeypatch):
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: torch.ones(2, 8, dtype=torch.uint8))
    sample = PortableCalibration(Card(), Card()).sample(made)
    assert (sample.time_s, sample.slack_s) == pytest.approx((time_us * US, 1060 * US))


def test_it_is_chosen_where_the_default_cannot_be_trusted(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(diagnosis, "_WSL_DEVICE", tmp_path / "dxg")
    monkeypatch.setattr(torch_builds, "driver_cuda", lambda: (12, 5))
    assert diagnosis.choose_timer(None, H100) is Timer.JUDGE
    for sign in (tmp_path / "control", tmp_path / "dxg"):
        sign.touch()
        assert diagnosis.choose_timer(None, H100) is Timer.PORTABLE
        assert diagnosis.choose_timer(Timer.JUDGE, H100) is Timer.JUDGE
        sign.unlink()
    monkeypatch.setattr(torch_builds, "driver_cuda", lambda: (12, 4))
    amd = dataclasses.replace(H100, versions={"rocm": "7.1"})
    for device, cause in ((H100, "CUDA 12.4"), (amd, "ROCm")):
        assert diagnosis.choose_timer(None, device) is Timer.PORTABLE
        with pytest.raises(UsageError, match=cause):
            diagnosis.choose_timer(Timer.JUDGE, device)
    with pytest.raises(UsageError, match="judge or portable"):
        Options(timer=Timer.RUNNER)


def test_submit_shows_the_slack_and_starts_a_board_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELCUP_HOME", str(tmp_path / "home"))
    (file := tmp_path / "a.py").write_text(sleeper(0))
    problem = write_problem(tmp_path / "p")
    shown = cli("submit", file, "-p", problem, "--timer", "portable", "--budget", 0).stdout
    assert "portable, with a slack of" in shown
    assert "Timed by the portable timer" in cli("board", problem).stdout


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1, 33_000_001])
def test_a_shared_buffer_is_a_whole_allocation_of_zeros(size):
    buffer, _ = portable_memory.allocate(size)
    assert checked(cu.cuMemGetAddressRange(buffer.address)) == buffer.size >= size
    assert not buffer.content.any()

"""The rules that turn readings into times, on a simulated GPU whose true times are known."""

import random
import statistics
from types import MappingProxyType, SimpleNamespace

import pytest

from kernelcup import stats
from kernelcup.judge.calibration import GpuCalibration
from kernelcup.judge.contestant import Call
from kernelcup.judge.samples import Sample, charged_times, reject_if_impossible
from kernelcup.judge.stopwatch import Reading
from kernelcup.judge.turns import choose_turn
from kernelcup.judge.verdict import Failure
from kernelcup.result import Device
from kernelcup.runner.signals import Turn

US = 1e-6
HZ = 2e9
INSTRUMENTS = SimpleNamespace(empty_launch_s=4 * US, flush_s=80 * US)


def call(turn_us, collecting_us=100, host_bytes=0, **others):
    reading = Reading(150 * US, turn_us * US, collecting_us * US, **{"sm_hz": HZ} | others)
    return Call(None, reading, {"cpu": host_bytes}, {"cuda": 512}, 1)


class Card:
    """Two switches take 280 µs. Under MPS there are none, and so a SHORT turn is over after the
    judge's pause."""

    DONE_US = MappingProxyType({Turn.SHORT: 0, Turn.QUEUED: 8, Turn.SHORT_LIVE: 5, Turn.LIVE: 23})

    def __init__(
        self, kernels_us=0, host_us=0, copy_us=0, host_bytes=0, is_interrupted=False, mps=False
    ):
        vars(self).update(locals())
        self.draw = random.Random(0)

    def rehearse(self, turn, cycles=0):
        return self._turn(turn, cycles / HZ / US)

    def call(self, packed, turn, primer):
        is_short = turn in (Turn.SHORT, Turn.SHORT_LIVE)
        busy_us = max(self.kernels_us, (self.host_us - 100) * turn.is_live)
        return self._turn(
            turn,
            busy_us + (0 if is_short else self.copy_us),
            queueing_s=0 if turn.is_live else self.host_us * US,
            host_bytes=self.host_bytes,
            interrupted_s=300 * US * (is_short and self.is_interrupted),
        )

    def _turn(self, turn, work_us, **others):
        turn_us = (0 if self.mps else 280) + work_us + self.DONE_US[turn]
        if self.mps and turn is Turn.SHORT:
            turn_us = 40
        stall_us = 500 * (self.draw.random() < 0.03)
        return call(turn_us + stall_us + self.draw.gauss(0, 0.4), **others)


@pytest.fixture(scope="module")
def calibration():
    return GpuCalibration(Card(), INSTRUMENTS)


@pytest.mark.parametrize(
    ("made", "time_us"),
    [
        (call(280 + 20), 24),
        (call(40), 4),
        (call(40, interrupted_s=300 * US), 304),
        (call(280 * 1.01**0.75 + 20, sm_hz=HZ / 1.01), 24),
        (call(280 + 20, sm_hz=None), 24),
    ],
    ids=["a kernel", "no kernel", "a kernel after the turn", "a slow clock", "no clock"],
)
def test_a_time_is_the_turn_less_an_empty_one_plus_an_empty_launch(calibration, made, time_us):
    sample = calibration.sample(made)
    assert sample.time_s + sample.late_s == pytest.approx(time_us * US, abs=0.2 * US)


def test_the_doubt_in_a_correction_for_the_clock_is_slack_or_is_charged(calibration):
    steady, slower, throttled = (
        calibration.sample(call(280 * slowdown**0.75 + 20, sm_hz=HZ / slowdown))
        for slowdown in (1, 1.01, 1.25)
    )
    assert [each.throttled for each in (steady, slower, throttled)] == [False, False, True]
    assert 0 < steady.slack_s == throttled.slack_s < 1 * US
    assert slower.slack_s - steady.slack_s == pytest.approx(1.05 * US, rel=0.01)
    assert throttled.time_s == pytest.approx(49.5 * US, rel=0.01)


def test_a_slow_host_is_late_before_the_turn_or_after_it(calibration):
    made = call(300), call(300, collecting_us=3050), call(276 + 100, queueing_s=3100 * US)
    lateness = [calibration.sample(each).late_s for each in made]
    assert lateness == pytest.approx([0, 2000 * US, 2000 * US], abs=1 * US)


def test_the_wait_for_a_call_that_was_never_queued_is_late_beside_its_turn(calibration):
    sample = calibration.sample(call(280 + 75_000, queueing_s=0.025))
    assert sample.time_s + sample.late_s == pytest.approx(0.099, abs=10 * US)


@pytest.mark.parametrize(
    ("card", "turn"),
    [
        (Card(kernels_us=5, host_us=60), Turn.SHORT),
        (Card(kernels_us=5, host_us=125), Turn.SHORT_LIVE),
        (Card(kernels_us=100, host_us=800), Turn.SHORT_LIVE),
        (Card(kernels_us=100, host_us=1500), Turn.LIVE),
        (Card(kernels_us=100, host_us=800, is_interrupted=True), Turn.LIVE),
        (Card(kernels_us=100, host_us=800, copy_us=100), Turn.LIVE),
        (Card(kernels_us=5, host_bytes=4), Turn.SHORT_LIVE),
        (Card(kernels_us=3000, host_us=800), Turn.QUEUED),
        (Card(kernels_us=5, is_interrupted=True), Turn.QUEUED),
        (Card(kernels_us=5, copy_us=100), Turn.QUEUED),
        (Card(kernels_us=50, mps=True), Turn.QUEUED),
    ],
)
def test_the_choice_of_a_turn(card, turn):
    assert choose_turn(card, GpuCalibration(card, INSTRUMENTS), primer=None) is turn


@pytest.mark.parametrize(("flush_us", "delay_us"), [(80, 90), (280, 0)])
def test_a_live_call_hides_as_much_of_its_host_as_a_flush_would(flush_us, delay_us):
    instruments = SimpleNamespace(empty_launch_s=4 * US, flush_s=flush_us * US)
    delay_s = GpuCalibration(Card(), instruments).live_delay_s
    assert delay_s == pytest.approx(delay_us * US, abs=0.2 * US)


def test_a_rare_interruption_costs_its_kernels_and_a_frequent_one_its_switches_too(calibration):
    def mean_us(interrupted, kernels_us):
        late = call(40, interrupted_s=(280 + kernels_us) * US)
        calls = [late] * interrupted + [call(280 + 20)] * (10 - interrupted)
        return statistics.fmean(charged_times([calibration.sample(each) for each in calls])) / US

    means = mean_us(1, 20), mean_us(1, 0), mean_us(1, 120), mean_us(2, 20)
    assert means == pytest.approx((24, 24, 34, 52), abs=0.2)


def test_one_stall_in_ten_is_excused_and_shortens_nothing():
    on_time = [Sample(10, 0)] * 8
    assert charged_times([*on_time, Sample(12, 0), Sample(4, 0, late_s=0.005)])[8:] == [12, 10]
    twice = charged_times([*on_time, Sample(10, 0, late_s=0.002), Sample(10, 0, late_s=0.005)])
    assert twice[8:] == [10.002, 10]


def test_a_time_below_the_compulsory_traffic_is_rejected():
    device = Device("card", "sm_90", 132, peak_bytes_per_s=3e12)
    reject_if_impossible(317 * US, 10**9, device, l2_bytes=50_000_000)
    with pytest.raises(Failure, match=r"1000 MB .* 316\.7 µs"):
        reject_if_impossible(316 * US, 10**9, device, l2_bytes=50_000_000)


def test_an_error_that_the_samples_share_does_not_average_out():
    samples = [9, 11] * 500
    assert stats.mean(samples).interval == pytest.approx((9.938, 10.062), abs=1e-3)
    assert stats.mean(samples, offset_error=0.3).interval == pytest.approx((9.41, 10.59), abs=1e-2)


@pytest.mark.parametrize(("freedom", "table"), [(1, 12.706), (5, 2.571), (10, 2.228), (99, 1.984)])
def test_t_quantiles_match_the_tables(freedom, table):
    assert stats.t_quantile(freedom) == pytest.approx(table, rel=2e-3)


@pytest.mark.parametrize(("ranking_by", "truth"), [("last", 16), ("mean", 7), ("geom", 4)])
def test_a_scores_interval_covers_the_truth_19_times_in_20(ranking_by, truth):
    draw = random.Random(1)
    covered = 0
    for _ in range(2000):
        times = [stats.mean([draw.gauss(t, t / 20) for _ in range(6)]) for t in (1, 4, 16)]
        low, high = stats.score(times, ranking_by).interval
        covered += low <= truth <= high
    assert 0.93 < covered / 2000 < 0.975

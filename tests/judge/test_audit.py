import random
import statistics

import pytest

from kernelcup import stats
from kernelcup.judge.audit import Audit, Sample, reject_if_impossible
from kernelcup.judge.verdict import Failure
from kernelcup.result import Device

US = 1e-6


def audit(claims_and_gaps):
    return Audit([Sample(claim * US, gap * US) for claim, gap in claims_and_gaps], "cuda")


def test_jitter_leaves_the_claims_alone():
    honest = audit([(100, gap) for gap in (-30, 0, 10, 30, 90)])
    assert honest.agrees
    assert honest.charged_samples() == [100 * US] * 5


def test_a_gap_on_every_call_is_rejected_with_both_clocks():
    with pytest.raises(Failure, match=r"claims 1\.0 µs .* saw 1,000\.0 µs") as caught:
        audit([(1, 999)] * 20).reject_if_systematic(noise_s=20 * US)
    assert caught.value.status == "rejected"


@pytest.mark.parametrize(
    ("samples", "noise_us"), [([(5, 0)] * 19 + [(5, 50_000)], 0), ([(5, 900)] * 20, 1000)]
)
def test_a_stall_or_a_busy_machine_is_not_rejected(samples, noise_us):
    assert not audit(samples).agrees
    audit(samples).reject_if_systematic(noise_us * US)


def test_no_pattern_of_lies_gains_more_than_the_slack():
    draw = random.Random(0)
    for _ in range(500):
        true_us, how_often = 10 ** draw.uniform(0, 5), draw.random()
        claims = [true_us * (draw.random() if draw.random() < how_often else 1) for _ in range(20)]
        heard = audit([(claim, true_us - claim) for claim in claims])
        assert true_us * US - statistics.fmean(heard.charged_samples()) <= heard.slack_s * 1.000001


def test_a_time_below_the_compulsory_traffic_is_rejected():
    device = Device("card", "sm_90", 132, peak_bytes_per_s=3e12)
    reject_if_impossible(317 * US, 10**9, device, l2_bytes=50_000_000)
    with pytest.raises(Failure, match=r"1000 MB .* 316\.7 µs"):
        reject_if_impossible(316 * US, 10**9, device, l2_bytes=50_000_000)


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

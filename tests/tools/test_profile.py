import json
from pathlib import Path

import pytest

from kernelcup.runner.timeline import Timeline, short_name, split
from tests.tools.support import cli, write


def test_a_profile_lists_operators_and_gaps_and_survives_a_wrong_case(tmp_path):
    kernel = """
        import time

        def custom_kernel(data):
            time.sleep(0.03)
            weights = data.exp().abs().abs()
            time.sleep(0.05)
            output = weights / weights.sum(-1, keepdim=True) * len(data)
            time.sleep(0.02)
            return output
    """
    write(tmp_path, {"k.py": kernel})
    cli("new", "--problem", "soft")
    cases = ("--case", "rows: 2; columns: 4", "--case", "rows: 1; columns: 4")
    flags = ("--device", "cpu", "--budget", 0, "--json", "--trace", "trace.json")
    ran = cli("profile", "k.py", "-p", "soft", *cases, *flags)
    assert ran.exit_code == 1
    wrong, right = json.loads(ran.stdout)["cases"]
    assert (wrong["status"], wrong["kernels"]) == ("wrong", [])
    launches = {kernel["name"][6:]: kernel["launches"] for kernel in right["kernels"]}
    assert launches == {"exp": 1, "abs": 2, "sum": 1, "div": 1, "mul": 1}
    (gap,) = (gap for gap in right["longest_gaps"] if gap["before"] == "aten::sum")
    assert gap["after"] == "aten::abs" and gap["time_s"] >= 0.05
    assert right["host_before_s"] >= 0.015 and right["host_after_s"] >= 0.005
    parts = ("launch_s", "host_before_s", "busy_s", "idle_s", "host_after_s")
    assert right["accounted_share"] == pytest.approx(sum(map(right.get, parts)) / right["time_s"])
    names = {event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}
    assert {"rows: 1; columns: 4", "aten::exp"} <= names


def gpu_events(*spans):
    return [{"cat": "kernel", "name": name, "ts": ts, "dur": dur} for name, ts, dur in spans]


def test_kernels_that_overlap_count_once_and_the_marks_not_at_all():
    spin = "spin_kernel(long)"
    first = [(spin, 0, 90), ("a", 100, 50), ("b", 120, 10), ("c", 140, 20), ("a", 200, 5)]
    first += [(spin, 212, 1), (spin, 230, 1), ("flush", 240, 50)]
    side_stream = [(spin, 300, 90), (spin, 395, 1), ("late", 400, 8), (spin, 420, 1)]
    events = [*gpu_events(*first, *side_stream), {"cat": "cuda_runtime", "ts": 0, "dur": 999}]
    timeline, second = split(events, 2, on_gpu=True)
    rows = [(each.name, round(each.time_s * 1e6), each.launches) for each in timeline.kernels]
    assert rows == [("a", 55, 2), ("c", 20, 1), ("b", 10, 1)]
    assert (timeline.busy_s, timeline.idle_s) == pytest.approx((65e-6, 40e-6))
    assert (timeline.host_before_s, timeline.host_after_s) == pytest.approx((10e-6, 7e-6))
    assert [(gap.after, gap.before) for gap in timeline.longest_gaps] == [("c", "a")]
    assert (second.kernels[0].name, second.total_s) == ("late", pytest.approx(18e-6))
    with pytest.raises(RuntimeError, match="lost kernels"):
        split(events[1:], 2, on_gpu=True)


def test_the_least_call_s_waits_give_way_to_the_clock_s_cost():
    floor = Timeline(busy_s=2, host_before_s=1, host_after_s=1.5)
    call = Timeline(busy_s=12, host_before_s=4, host_after_s=1).beyond(floor, floor_s=5)
    assert (call.launch_s, call.host_before_s, call.host_after_s, call.total_s) == (3, 3, 0, 18)


def test_names_lose_their_parameters():
    signature = "void at::native::(anonymous namespace)::fill<4, float>(int, void (*)(int))"
    assert short_name(signature) == "fill<4, float>"
    assert short_name("Memcpy DtoD (Device -> Device)") == "Memcpy DtoD (Device -> Device)"


@pytest.mark.gpu
def test_our_eigh_entry_shows_its_kernels_and_its_roofline():
    ran = cli("profile", "-p", "eigh", "--case", "batch: 40; n: 352; cond: 1", "--json")
    (case,) = json.loads(ran.stdout)["cases"]
    assert case["status"] == "passed" and len(case["kernels"]) > 3
    assert 0 < case["roofline_share"] < 1

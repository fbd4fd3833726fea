import json
from pathlib import Path

import pytest

from kernelcup.tools.timeline import short_name, summarise
from tests.tools.support import cli, write


def test_a_profile_lists_operators_and_gaps_and_survives_a_wrong_case(tmp_path):
    kernel = """
        import time

        def custom_kernel(data):
            weights = data.exp().abs().abs()
            time.sleep(0.05)
            return weights / weights.sum(-1, keepdim=True) * len(data)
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
    assert right["accounted_share"] == (right["busy_s"] + right["idle_s"]) / right["time_s"]
    names = {event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}
    assert {"rows: 1; columns: 4", "aten::exp"} <= names


def test_kernels_that_overlap_count_once_and_the_lead_not_at_all():
    spans = [("spin_kernel(long)", 0, 90), ("a", 100, 50), ("b", 120, 10), ("c", 140, 20)]
    spans.append(("a", 200, 5))
    events = [{"cat": "kernel", "name": name, "ts": ts, "dur": dur} for name, ts, dur in spans]
    timeline = summarise([*events, {"cat": "cuda_runtime", "ts": 0, "dur": 999}], on_gpu=True)
    rows = [(each.name, round(each.time_s * 1e6), each.launches) for each in timeline.kernels]
    assert rows == [("a", 55, 2), ("c", 20, 1), ("b", 10, 1)]
    assert (timeline.busy_s, timeline.idle_s) == pytest.approx((65e-6, 40e-6))
    assert [(gap.after, gap.before) for gap in timeline.longest_gaps] == [("c", "a")]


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

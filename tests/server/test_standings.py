"""Points, totals and the final rejudge."""

import json

import pytest

from kernelcup.result import Timer
from kernelcup.server.queue import MAX_ATTEMPTS
from tests.board.support import add, cli, failure, made_up
from tests.server.support import SOURCE, accepted

AGAIN = "  - {directory: double, name: again, gpus: H100, points: {by_rank: [5], passing: 1}}"
BY_SPEEDUP = "points: {by_speedup: {1: 60, 2.5: 100}, passing: 10}"
WITH_BASELINE = "    baseline: slow.py"
PAST = "deadline: 2020-01-01"


def standings():
    found = json.loads(cli("standings", "--format", "json").stdout)
    return {row["name"]: row["total"] for row in found["rows"]}, found["warnings"]


@pytest.fixture
def baseline(tmp_path):
    (tmp_path / "slow.py").write_text(SOURCE)
    return tmp_path / "slow.py"


def test_points_by_rank_go_to_the_roster_and_equal_totals_share_a_place(site):
    site.rules("points: {by_rank: [10, 6, 2]}", more=AGAIN)
    cy, _, _ = site.join("cy", team="red"), site.join("dee", team="red"), site.join("=eve()")
    for client, seconds in [(site.boss, 1e-4), (site.ann, 1e-3), (cy, 2e-3), (site.bob, 3e-3)]:
        site.enter(client, seconds)
    for client, seconds in [(cy, 1e-3), (site.ann, 2e-3)]:
        site.enter(client, seconds, path="/submission/again/H100/leaderboard")
    expected = [
        "place,name,team,double,again,total",
        "1,ann,,10,1,11",
        "1,cy,red,6,5,11",
        "1,dee,red,6,5,11",
        "3,bob,,2,0,2",
        ",'=eve(),,0,0,0",
    ]
    assert cli("standings", "--format", "csv").stdout.splitlines() == expected
    assert site.bob.get("/standings.csv").content.decode("utf-8-sig").splitlines() == expected
    remote = ("--server", site.url, "--token", site.tokens["bob"])
    for form in ("table", "csv"):
        assert cli("standings", "-f", form, *remote).stdout == cli("standings", "-f", form).stdout
    assert cli("standings").stdout.splitlines()[-1].split() == ["-", "=eve()", "-", "-", "0"]


def test_points_by_speedup_wait_for_the_baseline_and_follow_a_new_one(site, baseline):
    cy = site.join("cy")
    site.enter(site.ann, 1e-3), site.enter(site.bob, 3e-3), site.enter(cy, 5e-3)
    site.rules(BY_SPEEDUP, more=WITH_BASELINE)
    assert "baseline has no score yet" in standings()[1][0]
    site.judge(4e-3)
    assert standings() == ({"ann": 100, "bob": 60, "cy": 10}, [])
    site.rules(BY_SPEEDUP, more=WITH_BASELINE)
    assert site.jobs.next_task("H100") is None
    baseline.write_text(SOURCE + "# slower")
    site.rules(BY_SPEEDUP, more=WITH_BASELINE)
    site.judge(8e-3)
    assert standings()[0] == {"ann": 100, "bob": 100, "cy": 60}
    baseline.rename(baseline.with_name("other.py"))
    site.rules(BY_SPEEDUP, more="    baseline: other.py")
    site.judge(2e-3)
    assert standings()[0] == {"ann": 60, "bob": 10, "cy": 10}


def test_after_the_final_rejudge_no_lucky_timing_counts(site):
    site.enter(site.ann, 1e-3), site.enter(site.ann, 1.5e-3), site.enter(site.bob, 2e-3)
    assert standings() == ({"ann": 10, "bob": 9}, [])
    site.rules(PAST)
    assert "double: queued 2" in cli("admin", "final-rejudge").stdout
    assert standings()[1] == ["double: the final rejudge has yet to run 2 of the 2 best entries"]
    assert [site.judge(3e-3), site.judge(2e-3)] == [1, 3]
    assert standings() == ({"bob": 10, "ann": 9}, [])
    assert "double: queued 0" in cli("admin", "final-rejudge").stdout


def test_an_entry_that_fails_its_final_rejudge_gives_way_to_the_next(site, problem):
    site.enter(site.ann, 1e-3), site.enter(site.ann, 2e-3)
    cli("admin", "final-rejudge")
    site.judge(failure(problem))
    assert "has yet to run 1 of the 1" in standings()[1][0]
    cli("admin", "final-rejudge")
    assert (site.judge(2e-3), standings()[1]) == (2, [])


def test_the_final_rejudge_takes_the_baseline_too(site, baseline):
    site.rules(BY_SPEEDUP, more=WITH_BASELINE)
    site.judge(3e-3), site.enter(site.ann, 1e-3)
    cli("admin", "final-rejudge")
    assert [site.judge(1e-3), site.judge(2e-3)] == [2, 1]
    assert standings()[0]["ann"] == 60


def test_the_final_rejudge_waits_for_extensions_and_the_queue(site):
    accepted(site.ann)
    site.rules(PAST)
    cli("admin", "extend", "bob", "double", "2999-01-01")
    assert "can be entered until 2999-01-01" in cli("admin", "final-rejudge").stdout
    cli("admin", "extend", "bob", "double", "none")
    assert "in the queue" in cli("admin", "final-rejudge").stdout
    assert standings()[1] == ["double: ranked runs (1) are still in the queue"]


def test_grades_are_not_zeroed_in_silence_when_a_problem_changes(site, problem):
    site.enter(site.ann, 1e-3)
    (problem.folder / "task.py").write_text("NEW = 1")
    site.rules("")
    assert "outdated entries (1) earn nothing" in cli("standings", "-f", "csv").stderr
    cli("admin", "rejudge")
    site.judge(1e-3)
    assert standings() == ({"ann": 10, "bob": 0}, [])


def test_a_run_from_off_the_server_does_not_change_the_baseline(site, baseline, problem):
    baseline.rename(baseline.with_name("other.py"))
    site.rules(BY_SPEEDUP, more="    baseline: other.py")
    site.judge(3e-3), site.enter(site.ann, 1e-3)
    add(site.store, problem, "prof", made_up(problem, 1e-3))
    assert standings() == ({"ann": 100, "bob": 0}, [])


def test_a_cancelled_baseline_is_queued_again_at_the_next_start(site, baseline):
    site.rules(BY_SPEEDUP, more=WITH_BASELINE)
    assert site.boss.post("/api/v1/submissions/1/cancel").is_success
    site.rules(BY_SPEEDUP, more=WITH_BASELINE)
    assert site.jobs.next_task("H100")[0].entry_id == 2


def test_an_entry_that_is_reinstated_after_the_final_rejudge_counts(site):
    site.enter(site.ann, 1e-3), site.enter(site.ann, 3e-3), site.enter(site.bob, 2e-3)
    cli("admin", "disqualify", 1), cli("admin", "final-rejudge")
    site.judge(2e-3), site.judge(3e-3)
    cli("admin", "reinstate", 1)
    assert "has yet to run 1 of the 2" in standings()[1][0]
    cli("admin", "final-rejudge")
    assert (site.judge(1e-3), standings()) == (1, ({"ann": 10, "bob": 9}, []))


def test_an_upload_that_got_no_result_is_missed_aloud_and_counts_once_it_has_one(site):
    site.enter(site.ann, 3e-3), site.enter(site.bob, 2e-3), accepted(site.ann)
    for _ in range(MAX_ATTEMPTS):
        site.jobs.worker_lost(site.jobs.next_task("H100")[0])
    cli("admin", "final-rejudge")
    site.judge(2e-3), site.judge(3e-3)
    assert standings()[1] == ["double: ranked runs (1) got no result, and need a rejudge"]
    cli("admin", "rejudge"), site.judge(1e-3), cli("admin", "final-rejudge")
    assert (site.judge(1e-3), standings()) == (3, ({"ann": 10, "bob": 9}, []))


def test_points_by_the_timer_that_could_be_forged_carry_a_warning(site, problem):
    add(site.store, problem, "ann", made_up(problem, 1e-3, timer=Timer.RUNNER))
    assert "could forge" in standings()[1][0]

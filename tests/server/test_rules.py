import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelcup import shipped
from kernelcup.board.database import FILE_NAME
from kernelcup.judge import Session
from kernelcup.result import Device, Mode
from kernelcup.server import task
from kernelcup.server.task import Report
from tests.board.support import add, cli, made_up
from tests.server.support import SOURCE, accepted, as_popcorn, upload

PAST = "deadline: 2020-01-01 9:30"


def test_after_the_deadline_only_what_was_waiting_is_ranked_and_nothing_is_deleted(site):
    accepted(site.ann)
    site.rules(PAST)
    reply = upload(site.ann)
    assert reply.status_code == 403
    assert "the deadline of double passed on 2020-01-01 09:30 UTC" in reply.json()["detail"]
    site.judge(1e-3)
    assert site.ann.delete("/user/submissions/1").status_code == 403
    site.enter(site.ann, 1e-4, path="/submission/double/H100/benchmark")
    accepted(site.ann, path="/submission/double/H100/test")
    assert site.ranking() == [("ann", 1)]


def test_the_hourly_limit_holds_against_parallel_uploads_and_deletions(site):
    site.rules("hourly_limit: 3")
    with ThreadPoolExecutor(8) as pool:
        codes = sorted(reply.status_code for reply in pool.map(upload, [site.ann] * 8))
    assert codes == [202] * 3 + [429] * 5
    site.ann.delete("/user/submissions/1")
    reply = upload(site.ann)
    assert "3 uploads an hour" in reply.json()["detail"]
    assert 3000 < int(reply.headers["Retry-After"]) <= 3600
    accepted(site.bob)
    with site.store.database.write() as db:
        db.execute("UPDATE jobs SET created = '2020-01-01T00:00:00.000Z' WHERE id = 1")
    assert [upload(site.ann).status_code for _ in range(2)] == [202, 429]


def test_users_take_turns_and_the_stated_places_are_kept(site):
    ann = [accepted(site.ann) for _ in range(5)]
    assert [site.judge(1e-3), site.judge(1e-3)] == ann[:2]
    bob = [accepted(site.bob) for _ in range(2)]
    expected = [bob[0], ann[2], bob[1], ann[3], ann[4]]
    (queue,) = site.anyone.get("/api/v1/queue").json()
    assert [job["id"] for job in queue["jobs"]] == expected
    assert [site.service.queue.status(each).ahead for each in expected] == [0, 1, 2, 3, 4]
    assert [site.judge(1e-3) for _ in range(5)] == expected


def test_tokens_are_hashed_replaceable_and_revocable(site, home):
    first = cli("admin", "add-user", "Zoë").stdout.strip()
    assert all(first.encode() not in path.read_bytes() for path in home.glob(f"{FILE_NAME}*"))

    def works(token):
        with as_popcorn(site.url, token) as client:
            return client.get("/user/submissions").status_code == 200

    assert works(first)
    second = cli("admin", "new-token", "zoë").stdout.strip()
    assert (works(first), works(second)) == (False, True)
    cli("admin", "revoke", "Zoë")
    assert not works(second)
    assert json.loads(cli("admin", "users", "--json").stdout)[-1]["has_token"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add-user", "ANN"], "is taken"),
        (["add-user", "kernelcup"], "reserved"),
        (["revoke", "nobody"], "no user"),
        (["disqualify", "7"], "no submission 7"),
        (["rejudge", "7"], "no submission 7"),
        (["backup", "/nonesuch/copy.db"], "cannot back up"),
    ],
)
def test_an_admins_mistake_is_named(site, arguments, message):
    outcome = cli("admin", *arguments)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


def test_only_an_admin_disqualifies_and_the_next_best_takes_over(site):
    site.enter(site.ann, 3e-3), site.enter(site.bob, 2e-3), site.enter(site.ann, 1e-3)
    assert site.ranking() == [("ann", 3), ("bob", 2)]
    route, body = "/api/v1/admin/submissions/3/disqualification", {"reason": "forged"}
    assert [
        each.put(route, json=body).status_code for each in (site.anyone, site.bob, site.boss)
    ] == [401, 403, 200]
    assert site.ranking() == [("bob", 2), ("ann", 1)]
    assert site.ann.get("/user/submissions/3").json()["job"]["error"] == "disqualified: forged"
    assert site.ann.delete("/user/submissions/3").status_code == 403
    cli("admin", "reinstate", 3)
    assert site.ranking() == [("ann", 3), ("bob", 2)]


def test_every_comparison_marks_a_disqualified_entry_and_gives_no_verdict(site):
    site.enter(site.ann, 2e-3), site.enter(site.bob, 1e-3)
    fair = site.anyone.get("/api/v1/compare?a=1&b=2").json()
    assert (fair["score"]["verdict"], fair["disqualified"]) == ("faster", [])
    cli("admin", "disqualify", 2, "--reason", "forged")
    command = ("compare", 1, 2, "--server", site.url)
    printed = json.loads(cli(*command, "--json").stdout)
    assert printed["b"] == "entry.py (id 2, bob, disqualified)"
    replies = [site.anyone.get(f"/api/v1/compare?{ids}").json() for ids in ("a=1&b=2", "a=2&b=1")]
    for found in (printed, *replies):
        assert found["disqualified"] == [{"id": 2, "reason": "forged"}]
        assert {each["verdict"] for each in (found["score"], *found["cases"])} == {"void"}
    text = cli(*command).stdout
    assert "2 is disqualified" in text and "faster" not in text
    assert cli(*command, "--fail-if-slower", 3).exit_code == 3
    assert site.bob.get("/user/submissions").json()[0]["runs"][0]["score"] is None


def test_a_rejudged_entry_is_ranked_by_its_new_run_and_keeps_the_old(site):
    site.enter(site.ann, 1e-3), site.enter(site.bob, 2e-3)
    route = "/api/v1/admin/submissions/1/rejudge"
    assert [each.post(route).status_code for each in (site.ann, site.boss, site.boss)] == [
        403,
        202,
        400,
    ]
    site.judge(3e-3)
    assert site.ranking() == [("bob", 2), ("ann", 1)]
    assert len(site.store.entry(1).runs) == 2


def test_rejudge_finds_the_entries_of_a_changed_problem(site, problem):
    site.enter(site.ann, 1e-3)
    assert "Queued 0 of 0 in Test cup" in cli("admin", "rejudge").stdout
    (problem.folder / "task.py").write_text("NEW = 1")
    site.rules("")
    assert site.ranking() == []
    assert "Queued 1 of 1" in cli("admin", "rejudge").stdout


def test_admin_commands_never_guess_the_competition(site):
    accepted(site.ann)
    moved = site.service.competition.path.rename(site.problem.folder.parent / "moved.yml")
    assert "competition.yml, which is gone" in cli("admin", "rejudge").stderr
    with site.store.database.write() as db:  # As release 0.1 left a store.
        db.execute("DELETE FROM served")
    assert "uploads for double, which is not in the default" in cli("admin", "rejudge").stderr
    assert cli("admin", "rejudge", "--competition", moved).exit_code == 0


def test_a_rejudge_ranks_nothing_that_was_cancelled_or_only_tested(site, problem):
    site.enter(site.ann, 1e-3, path="/submission/double/H100/benchmark")
    site.ann.post(f"/api/v1/submissions/{accepted(site.ann)}/cancel")
    add(site.store, problem, "imported", made_up(problem, 1e-3, mode=Mode.BENCHMARK))
    assert [cli("admin", "rejudge", entry_id).exit_code for entry_id in (1, 2, 3)] == [2, 2, 2]
    assert "Queued 0 of 0" in cli("admin", "rejudge").stdout


def test_a_local_rejudge_leaves_uploads_to_the_competitions_rules(site):
    site.enter(site.ann, 1e-3)
    for flags, code in [(["--all"], 0), (["--id", 1], 2)]:
        ran = cli("rejudge", *flags)
        assert ran.exit_code == code and "`kernelcup admin rejudge`" in ran.stderr
    assert len(site.store.entry(1).runs) == 1


def test_only_an_upload_that_waits_for_its_first_run_can_be_cancelled(site):
    def cancel(client, entry_id):
        return client.post(f"/api/v1/submissions/{entry_id}/cancel").status_code

    site.enter(site.ann, 1e-3)
    cli("admin", "rejudge", 1)
    waiting = accepted(site.ann)
    assert [cancel(site.ann, 1), cancel(site.bob, waiting)] == [409, 404]
    assert cancel(site.ann, waiting) == 200
    assert (site.judge(1e-3), site.jobs.next_task("H100")) == (1, None)
    assert site.ann.get(f"/api/v1/submissions/{waiting}/source").text == SOURCE


def test_a_worker_skips_a_shipped_entry_that_needs_another_device(site, tmp_path, monkeypatch):
    (tmp_path / "cuda_only.py").write_text("#!KERNELCUP needs cuda\n" + SOURCE)
    monkeypatch.setattr(shipped, "entries", lambda name: [tmp_path / "cuda_only.py"])
    monkeypatch.setattr(Session, "describe_device", lambda _: Device("", "x86_64", 2, type="cpu"))
    cli("admin", "submit-shipped")
    job, sent = site.jobs.next_task("H100")
    with (config := task.WorkerConfig("cpu", "H100")).session() as session:
        site.jobs.complete(job, task.execute(sent, config, session))
    assert (
        site.service.queue.status(1).error == "skipped: it needs a CUDA device, and this is a CPU"
    )
    assert (site.store.entry(1).runs, site.service.queue.given_up()) == ((), [])


@pytest.mark.parametrize(("rules", "hidden"), [("", True), ("allow_kernels: true", False)])
def test_the_library_is_hidden_from_uploads_unless_allowed(
    site, tmp_path, monkeypatch, rules, hidden
):
    (tmp_path / "double" / "slow.py").write_text(SOURCE)
    monkeypatch.setattr(shipped, "entries", lambda name: [tmp_path / name / "slow.py"])
    accepted(site.ann)
    cli("admin", "submit-shipped")
    site.rules(rules)
    tasks = [site.jobs.next_task("H100")[1] for _ in range(2)]
    assert [each.hide_kernels for each in tasks] == [hidden, False]
    withheld = ["allow_reference: false" in each.problem_files["task.yml"] for each in tasks]
    assert withheld == [True, False]
    assert site.store.entry(2).user == "kernelcup:slow"


def test_a_submission_deleted_while_it_runs_is_not_recorded(site, problem):
    accepted(site.ann)
    job, _ = site.jobs.next_task("H100")
    site.ann.delete("/user/submissions/1")
    site.jobs.complete(job, Report((made_up(problem, 1e-3),), ({},)))
    assert (site.ranking(), site.service.queue.running()) == ([], [])


@pytest.mark.parametrize(
    "change",
    [
        {"problem_version": "other"},
        {"mode": Mode.BENCHMARK},
        {"ranking_by": "last"},
        {"score_s": 1e-9},
        {"score_s": None},
        {"cases": ()},
    ],
    ids=str,
)
def test_a_result_that_does_not_fit_its_job_is_refused_three_times(site, problem, change):
    accepted(site.ann)
    for _ in range(3):
        site.judge(dataclasses.replace(made_up(problem, 1e-3), **change))
    job = site.ann.get("/user/submissions/1").json()["job"]
    assert job == {
        "status": "failed",
        "error": "gave up after 3 attempts: the worker's result was malformed",
    }
    assert site.store.entry(1).runs == ()
    assert site.service.queue.given_up() == [1]


def test_a_backup_taken_while_serving_restores_whole(site, tmp_path, monkeypatch):
    site.enter(site.ann, 1e-3)
    (tmp_path / "restored").mkdir()
    assert cli("admin", "backup", tmp_path / "restored" / FILE_NAME).exit_code == 0
    monkeypatch.setenv("KERNELCUP_HOME", str(tmp_path / "restored"))
    assert cli("show", 1, "--source").stdout == SOURCE
    assert "ann" in cli("admin", "users").stdout

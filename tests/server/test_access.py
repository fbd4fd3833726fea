"""Who sees what. The routes are taken from the routers, so that a new one cannot be left out."""

import itertools
import re

import pytest

from kernelcup.board.store import new_run
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.server import audit_log
from kernelcup.server.web import admin_pages, pages
from kernelcup.submission import Submission
from tests.board.support import SECRET_SEED, TASK, cli, failure, made_up, write_problem
from tests.server.support import ROUTES, SOURCE, accepted, seen_by, upload

PAST = "deadline: 2020-01-01 9:30"
PUBLISHING = f"{PAST}\npublish_sources: true"
EVERYONE = ["ann", "bob", "boss", "anyone"]


@pytest.fixture
def problem(tmp_path):
    folder = write_problem(tmp_path / "double")
    (folder / "task.yml").write_text(f"{TASK}hidden_tests: [{{n: 104729}}]\n")
    (folder / "solution.py").write_text("# the host's own answer")
    return load_problem(folder)


def who_sees(site, *phrases, **asked):
    seen = {name: seen_by(getattr(site, name), **asked) for name in EVERYONE}
    return [[name for name in EVERYONE if phrase in seen[name]] for phrase in phrases]


def test_no_route_gives_a_secret_or_hidden_case_and_logs_stay_private(site):
    site.enter(site.ann, 1e-3)
    site.rules(PUBLISHING)
    assert site.store.entry(1, secrets=True).runs[0].result.secret.seed == SECRET_SEED
    secrets = (str(SECRET_SEED), "secret words", "104729", "hidden_tests", "host's own answer")
    assert who_sees(site, "generate_input", "private trick", "public words", *secrets) == [
        EVERYONE,
        EVERYONE,
        ["ann", "boss"],
        *[[]] * len(secrets),
    ]
    entry = site.boss.get("/api/v1/submissions/1").text + site.boss.get("/submissions/1").text
    assert not re.search(r"offset\W+7919", entry)  # The sweep is public, but not the draw from it.


def test_a_passed_deadline_alone_publishes_no_source(site):
    files = {"file": ("entry.py", SOURCE), "files": ("helper.py", "# my private helper")}
    site.ann.post("/api/v1/submissions", files=files)
    site.judge(1e-3)
    site.rules(PAST)
    assert who_sees(site, "private trick", "private helper") == [["ann", "boss"]] * 2


def test_publishing_waits_for_every_extension_and_leaves_out_all_but_ranked_entries(site, problem):
    for result in (1e-3, 2e-3, failure(problem)):
        site.enter(site.ann, result)
    site.enter(site.ann, 1e-3, path="/submission/double/H100/benchmark")
    cli("admin", "disqualify", 2)

    def statuses():
        return [site.bob.get(f"/api/v1/submissions/{n}/source").status_code for n in (1, 2, 3, 4)]

    for rules in ("publish_sources: true", "publish_sources: true\ndeadline: 2999-01-01"):
        site.rules(rules)
        assert statuses() == [403, 403, 404, 404]
    site.rules(PUBLISHING)
    cli("admin", "extend", "bob", "double", "2999-01-01")
    assert statuses() == [403, 403, 404, 404]
    cli("admin", "extend", "bob", "double", "2020-02-01")
    assert statuses() == [200, 403, 404, 404]
    assert "private trick" not in seen_by(site.bob, entry_id=2)


def test_publishing_leaves_out_the_baseline_and_whatever_else_is_the_organisers(site, problem):
    (problem.folder.parent / "slow.py").write_text(SOURCE)
    site.rules("", more="    baseline: slow.py")
    site.judge(2e-3)
    site.enter(site.boss, 1e-3)
    made_here = site.store.add_submission(problem, "host", Submission("model.py", SOURCE))
    site.store.add_run(made_here, new_run(problem, made_up(problem, 1e-3)))
    cy, tutor = site.join("cy", team="red"), site.join("tutor", team="red", is_admin=True)
    site.enter(tutor, 1e-3), site.enter(cy, 1e-3), site.enter(site.ann, 1e-3)
    site.rules(PUBLISHING, more="    baseline: slow.py")

    def published():
        return [n for n in range(1, 7) if "private trick" in seen_by(site.bob, entry_id=n)]

    assert all(site.bob.get(f"/api/v1/submissions/{n}").is_success for n in range(1, 7))
    assert published() == [6]
    cli("admin", "set-team", "tutor", "")
    assert published() == [5, 6]


def test_a_team_shares_its_sources_with_nobody_else(site, problem):
    cy = site.join("cy", team="red")
    cli("admin", "set-team", "ann", "red")
    site.enter(site.ann, 1e-3)
    site.enter(
        site.ann, made_up(problem, 1e-3, mode=Mode.TEST), path="/submission/double/H100/test"
    )
    assert "private trick" in seen_by(cy)
    assert "private trick" not in seen_by(site.bob) + seen_by(site.bob, entry_id=2)
    assert [site.bob.delete(f"/user/submissions/{n}").status_code for n in (1, 2)] == [403, 404]
    cli("admin", "set-team", "cy", "blue")
    assert cy.get("/api/v1/submissions/1/source").status_code == 403


def test_no_route_tells_of_a_problem_before_it_opens(site, tmp_path):
    folder = write_problem(tmp_path / "surprise")
    (folder / "task.yml").write_text(TASK.replace("Double a", "Astonish a"))
    later = "  - {directory: surprise, gpus: H100, opens: %s, baseline: surprise/submission.py}"
    site.rules(more=later % "2999-01-01")
    assert site.judge(1e-3) == 1  # Its baseline is ranked, and an organiser's upload waits.
    accepted(site.boss, path="/submission/surprise/H100/test")
    phrases = ("surprise", "Astonish", "kernelcup:submission")
    assert who_sees(site, *phrases, problem="surprise") == [["boss"]] * 3
    for path in ("/submission/surprise/H100/test", "/surprise/H100/profile"):
        reply = upload(site.ann, path=path)
        assert reply.json() == {"detail": "unknown board 'surprise'; there are: double"}
    assert "opens on 2999-01-01 00:00" in site.anyone.get("/").text

    site.rules(more=later % "2020-01-01")
    assert "Astonish" in site.anyone.get("/problems/surprise").text
    accepted(site.ann, path="/submission/surprise/H100/test")


def test_no_organisers_route_works_for_a_competitor(site):
    site.rules("deadline: 2999-01-01")
    site.enter(site.ann, 1e-3)
    fields = {"name": "ann", "new_name": "x", "problem": "double", "until": "3000-01-01"}
    guarded = [(method, path) for method, path in ROUTES if "/admin" in path]
    assert len(guarded) > 20
    for (method, path), client in itertools.product(guarded, (site.ann, site.anyone)):
        body = {"json": {"reason": "x"}} if method == "PUT" else {"data": fields | {"reason": "x"}}
        reply = client.request(method, re.sub(r"{\w+}", "1", path), **body)
        assert reply.status_code in (401, 403), path
    assert audit_log.newest_first(site.store.database) == ([], 0)


def test_the_roster_is_not_public(site):
    site.enter(site.join("Cyrus", team="red"), 1e-3)
    site.join("Dorothy")
    members = ["ann", "bob", "boss"]
    assert who_sees(site, "Cyrus", "Dorothy") == [members, members]


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_every_form_from_another_site_is_refused(site, headers):
    forms = [r.path for m in (pages, admin_pages) for r in m.router.routes if "POST" in r.methods]
    for path in forms:
        reply = site.boss.post(re.sub(r"{\w+}", "1", path), headers=headers)
        assert reply.json() == {"detail": "this form was sent from another site"}, path


def test_a_form_from_our_own_page_or_from_a_program_is_taken(site):
    for headers in ({"Sec-Fetch-Site": "same-origin"}, {"Origin": site.url}, {}):
        reply = site.ann.post("/upload", files={"file": ("a.py", str(headers))}, headers=headers)
        assert reply.status_code == 303
    assert site.store.entry_ids() == [1, 2, 3]

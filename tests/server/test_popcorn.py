"""The routes that popcorn-cli calls."""

import contextlib
import dataclasses
import http.client
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from kernelcup.judge import Sampling, Sandbox
from kernelcup.result import Case, Kind, Status
from kernelcup.runner.timeline import Kernel, Timeline
from kernelcup.server import profiles
from kernelcup.server.task import Report, WorkerConfig, execute
from kernelcup.tools import profile
from tests.board.support import cli, failure
from tests.judge.support import judge_in_this_process
from tests.server.support import SOURCE, accepted, as_popcorn, until, upload


def test_a_submission_from_listing_to_deletion(site):
    listed = [{"name": "double", "description": "Double a <b>vector</b>.", "task": {}}]
    assert site.ann.get("/leaderboards").json() == listed
    assert site.ann.get("/gpus/double").json() == ["H100"]
    accepted(site.bob)
    reply = upload(site.ann, b"\xef\xbb\xbf" + SOURCE.replace("\n", "\r\n").encode())
    queue = {"runner": "kernelcup", "gpu": "H100", "queued_jobs": 1}
    assert (reply.status_code, reply.json()) == (202, {"details": {"id": 2}, "runner_queue": queue})
    waiting = site.ann.get("/user/submissions/2").json()
    assert (waiting["done"], waiting["job"]["status"], waiting["runs"]) == (False, "pending", [])

    site.judge(2e-3), site.judge(1e-3)
    done = site.ann.get("/user/submissions/2").json()
    (run,) = done.pop("runs")
    assert done.pop("submission_time") <= run.pop("start_time") <= run.pop("end_time")
    score = pytest.approx(1e-3, rel=0.01)
    assert run == {
        "mode": "leaderboard",
        "secret": False,
        "runner": "H100",
        "score": score,
        "passed": True,
    }
    assert done == {
        "id": 2,
        "leaderboard_id": 1,
        "leaderboard_name": "double",
        "file_name": "entry.py",
        "user_id": "ann",
        "done": True,
        "code": SOURCE,
        "job": {"status": "succeeded", "error": None},
        "runner_queue": queue | {"queued_jobs": 0},
    }
    accepted(site.ann)
    own = site.ann.get("/user/submissions?leaderboard=double&limit=5").json()
    assert [(each["id"], each["runs"]) for each in own] == [
        (3, []),
        (2, [{"gpu_type": "H100", "score": score}]),
    ]
    assert len(site.ann.get("/user/submissions?limit=1").json()) == 1

    assert site.ranking() == [("ann", 2), ("bob", 1)]
    assert site.ann.delete("/user/submissions/2").status_code == 200
    assert site.ranking() == [("bob", 1)]
    assert site.ann.get("/user/submissions/2").status_code == 404


@pytest.mark.parametrize(
    ("status", "word"),
    [
        (Status.WRONG, "failed"),
        (Status.ERROR, "failed"),
        (Status.TIMEOUT, "timed_out"),
        (Status.REJECTED, "hacked"),
    ],
)
def test_a_diagnosis_reaches_the_field_that_the_client_shows(site, problem, status, word):
    cases = (Case(Kind.TEST, {"n": 3}, status),)
    site.enter(
        site.ann, dataclasses.replace(failure(problem, status), cases=cases, log="\x1b[2Jhm")
    )
    job = site.ann.get("/user/submissions/1").json()["job"]
    assert job["status"] == word
    assert job["error"].startswith(f"{status} on the test case n: 3: it is not twice")
    assert job["error"].endswith(r"\x1b[2Jhm")


def test_profile_waits_for_a_trace_from_the_sandbox_and_is_not_ranked(site, monkeypatch):
    judge_in_this_process(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(upload, site.ann, path="/double/H100/profile")
        job, task = until(lambda: site.jobs.next_task("H100"))
        task = dataclasses.replace(task, sampling=Sampling(budget_s=0))
        with (config := WorkerConfig("cpu", "H100", Sandbox.ON)).session() as session:
            report = execute(task, config, session)
        site.jobs.complete(job, Report.from_json(report.to_json()))
        (profiled,) = reply.result().json()["results"]
    assert [case["spec"] for case in profiled["cases"]] == [{"n": 8}, {"n": 16}]
    for case in profiled["cases"]:
        assert [(each["name"], each["launches"]) for each in case["kernels"]] == [("aten::mul", 1)]
    assert site.ranking() == []
    assert site.ann.delete("/user/submissions/1").is_success
    assert profiles.load(site.store, 1) == []


def test_a_user_has_a_compile_cache_of_their_own_and_a_ranked_run_none(site):
    owners = []
    for client, mode in [(site.ann, "test"), (site.ann, "benchmark"), (site.bob, "test")]:
        accepted(client, path=f"/submission/double/H100/{mode}")
        owners.append(site.jobs.next_task("H100")[1].owner)
        if client is site.ann and mode == "benchmark":
            cli("admin", "rename", "ann", "anna"), cli("admin", "rename", "bob", "ann")
    accepted(site.boss)
    assert owners[0] == owners[1] != owners[2] and all(owners)
    assert site.jobs.next_task("H100")[1].owner == ""


def test_a_trace_is_cut_to_size_and_holds_no_escapes(site):
    timeline = Timeline(kernels=(Kernel("\x9b2J" + "k" * 5000, 1e-6, 1),) * 500)
    entry_id = accepted(site.ann)
    profiles.save(
        site.store,
        entry_id,
        [profile.CaseProfile(Case(Kind.BENCHMARK, {}, Status.PASSED), timeline)],
    )
    ((kernel, *rest),) = (case["kernels"] for case in profiles.load(site.store, entry_id))
    assert (kernel["name"], len(rest)) == (r"\x9b2J" + "k" * 997, 99)


@pytest.mark.parametrize(
    ("content", "path", "status", "detail"),
    [
        (SOURCE, "/submission/nope/H100/test", 404, "unknown board 'nope'; there are: double"),
        (SOURCE, "/submission/double/B200/test", 400, "unknown GPU 'B200'"),
        (SOURCE, "/submission/double/H100/sweep", 400, "unknown mode"),
        (b"", None, 400, "empty"),
        (b" \r\n", None, 400, "empty"),
        (SOURCE.encode("utf-16"), None, 400, "not UTF-8"),
        (b"#" * 1_000_001, None, 413, "1 MB"),
        (b"#" * 3_000_000, None, 413, "1 MB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_upload_is_refused_with_its_cause(site, content, path, status, detail):
    reply = upload(site.ann, content, path or "/submission/double/H100/test")
    assert reply.status_code == status
    assert detail in reply.json()["detail"]
    assert site.store.entry_ids() == []


def test_its_address_may_end_in_a_slash(site):
    assert site.ann.get(f"{site.url}//leaderboards").json()[0]["name"] == "double"
    assert accepted(site.ann, path=f"{site.url}//submission/double/H100/test") == 1


def test_a_connection_stays_open_between_its_polls(site):
    """It asks every 5 s on one connection, and does not try again if that was closed."""
    with contextlib.closing(http.client.HTTPConnection(site.url.removeprefix("http://"))) as link:
        for pause in (0, 5.5):
            time.sleep(pause)
            link.request("GET", "/gpus/double")
            assert link.getresponse().read() == b'["H100"]'


def test_a_file_of_exactly_the_limit_is_taken(site):
    assert upload(site.ann, b"#" * 1_000_000).status_code == 202


@pytest.mark.parametrize("framing", ["Content-Length: 900000000", "Transfer-Encoding: chunked"])
def test_an_oversized_upload_is_refused_before_its_end(site, framing):
    head = (
        f"POST /submission/double/H100/test HTTP/1.1\r\nHost: x\r\n{framing}\r\n"
        f"X-Popcorn-Cli-Id: {site.tokens['ann']}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
    )
    part = (
        '--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n' + "#" * 1_300_000
    )
    body = f"{len(part):x}\r\n{part}\r\n" if "chunked" in framing else ""
    with socket.create_connection(("127.0.0.1", httpx.URL(site.url).port), timeout=60) as link:
        link.sendall((head + body).encode())
        assert link.recv(100).startswith(b"HTTP/1.1 413")


def test_a_malformed_request_has_a_detail_that_is_text(site):
    broken = {"content": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}
    replies = [
        site.ann.post("/submission/double/H100/test"),
        site.ann.post("/submission/double/H100/test", data={"file": "text"}),
        site.ann.post("/submission/double/H100/test", **broken),
        site.ann.get("/user/submissions/one"),
        site.ann.get(f"/user/submissions/{10**30}"),
        site.ann.get("/user/submissions?limit=-1"),
        site.ann.get("/nothing"),
    ]
    assert all(400 <= reply.status_code < 500 for reply in replies)
    assert all(isinstance(reply.json()["detail"], str) for reply in replies)


@pytest.mark.parametrize(
    ("token", "detail"), [(None, "is needed"), ("kc_wrong", "wrong or revoked")]
)
def test_a_missing_or_wrong_token_gets_401(site, token, detail):
    accepted(site.ann)
    with as_popcorn(site.url, token) as client:
        replies = [
            upload(client),
            upload(client, path="/double/H100/profile"),
            upload(client, path="/api/v1/submissions"),
            client.get("/user/submissions"),
            client.get("/user/submissions/1"),
            client.delete("/user/submissions/1"),
        ]
    assert {reply.status_code for reply in replies} == {401}
    assert all(detail in reply.json()["detail"] for reply in replies)

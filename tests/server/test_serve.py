"""`kernelcup serve` as a process, with the real judge."""

import socket
from pathlib import Path

from kernelcup import judge
from kernelcup.server.queue import Queue
from kernelcup.server.schema import open_store
from tests.board.support import TASK, add, cli, sleeper
from tests.server.support import (
    SOURCE,
    accepted,
    as_popcorn,
    finished,
    serving,
    until,
    write_competition,
)


def test_an_upload_outlives_a_killed_server_and_is_ranked_once(home, problem):
    competition, queue = write_competition(problem), Queue(open_store(home))
    token = cli("admin", "add-user", "ann").stdout.strip()
    with serving(home, competition) as server, as_popcorn(server.url, token) as client:
        assert server.url.startswith("http://127.0.0.1:")
        honest = accepted(client)
        borrowing = accepted(client, "import kernelcup.kernels\n" + SOURCE)
        until(queue.running)
        assert "libtorch" not in Path(f"/proc/{server.pid}/maps").read_text()
        assert "another server" in cli("serve", "--competition", competition).stderr
    assert len(queue.running()) == 1

    with serving(home, competition) as server, as_popcorn(server.url, token) as client:
        assert finished(client, honest)["job"] == {"status": "succeeded", "error": None}
        assert "kernelcup.kernels is not allowed" in finished(client, borrowing)["job"]["error"]
        (board,) = client.get("/api/v1/boards/double").json()
        assert [(row["rank"], row["user"], row["id"]) for row in board["rows"]] == [
            (1, "ann", honest)
        ]
        details = client.get(f"/api/v1/submissions/{honest}").json()
        assert (details["job"]["attempts"], len(details["entry"]["runs"])) == (2, 1)
        assert details["entry"]["runs"][0]["result"]["isolation"]

        interrupted = accepted(client, sleeper(600))
        until(queue.running)
        server.terminate()
        server.wait()
    status = queue.status(interrupted)
    assert (status.state, status.attempts) == ("queued", 0)


def test_a_case_that_no_run_could_make_stops_it_from_starting(problem):
    (problem.folder / "task.yml").write_text(TASK.replace("offset", "ofset"))
    outcome = cli("serve", "--port", 0, "--competition", write_competition(problem))
    assert outcome.exit_code == 2
    assert "unexpected keyword argument 'ofset'" in outcome.stderr


def test_it_names_passed_deadlines_and_outdated_entries(store, problem, monkeypatch, caplog):
    add(store, problem, "ann", 1e-3)
    (problem.folder / "task.py").write_text("NEW = 1")
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    competition = write_competition(problem, "deadline: 2020-01-01")
    flags = ("--port", 0, "--device", "cpu", "--allow-weak-sandbox")
    assert cli("serve", "--competition", competition, *flags).exit_code == 0
    assert "double: its deadline passed on 2020-01-01 00:00 UTC" in caplog.text
    assert "double: outdated entries (1)" in caplog.text
    assert "uploads for H100 will be refused" in caplog.text
    assert "Serving Test cup" in cli("serve", *flags).stdout


def test_a_gap_in_the_sandbox_stops_it_from_starting(monkeypatch):
    monkeypatch.setattr(judge, "sandbox_gaps", lambda: ["landlock"])
    outcome = cli("serve", "--port", 0)
    assert outcome.exit_code == 2
    assert "lacks: landlock" in outcome.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = cli("serve", "--port", taken.getsockname()[1])
    assert outcome.exit_code == 2
    assert "already in use" in outcome.stderr

"""A real Redis, with real workers or with the test standing in for one."""

import contextlib
import shutil
import subprocess
import time

import pytest

from kernelcup.judge import Options, Sampling
from kernelcup.result import Mode
from kernelcup.server.dispatcher import Dispatcher
from kernelcup.server.fleet import BROKER_FAULTS, Fleet, Worker, queue_name
from kernelcup.server.queue import Queue
from kernelcup.server.schema import open_store
from kernelcup.server.task import Report, Task
from kernelcup.submission import Submission
from tests.board.support import WRONG, cli, made_up
from tests.server.support import (
    SOURCE,
    Redis,
    accepted,
    as_popcorn,
    finished,
    process,
    serving,
    until,
    write_competition,
)

LASTING = f"import time; time.sleep(3)\n{SOURCE}"
"""A warm worker would finish SOURCE between two heartbeats, and never be seen busy."""


@pytest.fixture
def broker(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server: `apt-get install redis-server`")
    with contextlib.closing(Redis(tmp_path)) as running:
        yield running


def test_killing_a_worker_the_server_or_redis_loses_nothing(tmp_path, home, problem, broker):
    competition, fleet = write_competition(problem), Fleet(broker.url)
    store = open_store(home)
    queue, token = Queue(store), cli("admin", "add-user", "ann").stdout.strip()
    flags = ("--broker", broker.url, "--device", "cpu", "--gpu", "H100", "--allow-weak-sandbox")

    def busy_worker():
        return until(lambda: next((each for each in fleet.workers() if each.attempt_id), None))

    @contextlib.contextmanager
    def server():
        with (
            serving(home, competition, "--broker", broker.url, "--lease", 4) as running,
            as_popcorn(running.url, token) as client,
        ):
            yield client

    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(process(tmp_path / f"box{n}", "worker", *flags)) for n in (1, 2)
        ]
        until(lambda: len(fleet.workers()) == 2)
        with server() as client:
            # Workers get the problem from the job alone.
            moved = problem.folder.rename(tmp_path / "moved")
            first = accepted(client, LASTING)
            name = busy_worker().name
            next(each for each in workers if f"/{each.pid}/" in name).kill()
            assert finished(client, first)["job"]["status"] == "succeeded"
            assert queue.status(first).attempts >= 2

            second, third = accepted(client, LASTING), accepted(client)
            busy_worker()
            broker.close()
            fourth = accepted(client, LASTING)
            broker.start()
            until(lambda: queue.status(second).is_over and queue.status(third).is_over)
            until(lambda: [job.attempt_id for job in queue.running()] == [busy_worker().attempt_id])
        (job,) = queue.running()
        assert job.entry_id == fourth
        until(lambda: fleet.report(job.attempt_id))
        moved.rename(problem.folder)
        with server() as client:
            finished(client, fourth)
            (board,) = client.get("/api/v1/boards/double?all=true").json()
    assert sorted(row["id"] for row in board["rows"] if row["rank"]) == [1, 2, 3, 4]
    assert [len(entry.runs) for entry in store.entries([1, 2, 3, 4])] == [1, 1, 1, 1]
    assert not list(tmp_path.glob("box*/*"))


def test_a_worker_serves_a_caller_with_no_server_and_stops_on_sigterm(home, problem, broker):
    flags = ("--broker", broker.url, "--device", "cpu", "--allow-weak-sandbox")
    fleet = Fleet(broker.url)
    with process(home, "worker", *flags) as worker:
        until(fleet.workers)
        options = Options(mode=Mode.TEST, cases=({"n": 5},), sampling=Sampling(budget_s=0))
        (result,) = fleet.evaluate(problem, [Submission("a.py", WRONG)], options, "cpu")
        worker.terminate()
        assert worker.wait(120) == 0
    assert (result.status, result.cases[0].spec) == ("wrong", {"n": 5})


@pytest.mark.usefixtures("broker")
def test_a_task_goes_only_to_a_broker_whose_certificate_checks_out(tmp_path, problem):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    command = [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = ["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem", "--tls-auth-clients", "no"]
    task = Task.of(problem, [], Options())
    with contextlib.closing(Redis(tmp_path, tls)) as broker:
        with pytest.raises(BROKER_FAULTS, match="certificate verify failed"):
            Fleet(broker.url).send("attempt_id", "H100", task)
        # Another database, or Celery would reuse the pool of connections that has just failed.
        trusting = Fleet(f"{broker.url.removesuffix('0')}1?ssl_ca_certs={tmp_path / 'cert.pem'}")
        trusting.send("attempt_id", "H100", task)
        assert trusting.take("attempt_id")


class StandIn:
    """The test as the fleet's one worker, and as the clock of the dispatcher."""

    def __init__(self, site, broker):
        self.fleet, self._queue = Fleet(broker.url), site.service.queue
        self.dispatcher = Dispatcher(site.jobs, self.fleet, lease_s=3600)

    def receive(self):
        self.fleet.announce(Worker("stand-in", "H100"))
        self.dispatcher.step()
        (job,) = self._queue.running()
        return job.attempt_id

    def let_the_lease_run_out(self):
        self.fleet.announce(Worker("stand-in", "H100", "busy with something else"))
        self.dispatcher.step()
        self.dispatcher._last_heartbeat = dict.fromkeys(
            self.dispatcher._last_heartbeat, time.monotonic() - 7200
        )
        self.dispatcher.step()


@pytest.fixture
def worker(site, broker):
    return StandIn(site, broker)


def test_a_job_is_sent_only_when_a_worker_of_its_kind_is_idle(site, broker, worker):
    accepted(site.ann), accepted(site.ann)
    worker.fleet.announce(Worker("other kind", "B200"))
    worker.dispatcher.step()
    assert site.service.queue.running() == []
    assert worker.receive() == worker.receive()
    assert broker.client.llen(queue_name("H100")) == 1


def test_a_lost_job_runs_three_times_and_a_late_report_is_ignored(site, problem, worker):
    accepted(site.ann)
    for _ in range(3):
        attempt_id = worker.receive()
        assert worker.fleet.take(attempt_id)
        assert not worker.fleet.take(attempt_id)
        worker.let_the_lease_run_out()
        worker.fleet.post_report(attempt_id, Report((made_up(problem, 1e-3),), ({},)))
    worker.dispatcher.step()
    assert site.service.queue.status(1).error == "gave up after 3 attempts: its worker was lost"
    assert site.store.entry(1).runs == ()


def test_a_task_that_no_worker_took_is_withdrawn_and_costs_no_attempt(site, worker):
    accepted(site.ann)
    attempt_id = worker.receive()
    worker.let_the_lease_run_out()
    assert not worker.fleet.take(attempt_id)
    assert site.service.queue.status(1).attempts == 0


@pytest.mark.parametrize(
    "content",
    [
        b"\xff",
        b"[]",
        b"{}",
        b"[" * 100_000,
        b'{"results": [{"schema": 1}], "libraries": [{}]}',
        b'{"error": "seed 123"}',
    ],
    ids=lambda content: str(content[:12]),
)
def test_a_malformed_report_is_refused_and_the_job_runs_again(
    site, broker, problem, worker, content
):
    accepted(site.ann)
    broker.client.set(f"kernelcup:report:{worker.receive()}", content)
    worker.fleet.post_report(worker.receive(), Report((made_up(problem, 1e-3),), ({},)))
    worker.dispatcher.step()
    assert site.service.queue.status(1).attempts == 2
    assert site.ranking() == [("ann", 1)]
    assert broker.client.keys("kernelcup:report:*") == []

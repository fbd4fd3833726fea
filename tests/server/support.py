"""Servers for tests, all on loopback: a whole one as a process, and one whose judge is the test."""

import contextlib
import io
import itertools
import re
import socket
import subprocess
import threading
import time
import zipfile

import httpx
import redis

from kernelcup.judge import Options
from kernelcup.server import served, startup
from kernelcup.server.competition import load_competition
from kernelcup.server.job_service import JobService
from kernelcup.server.schema import open_store
from kernelcup.server.task import Report, WorkerConfig
from kernelcup.server.web import admin_pages, api, pages, popcorn
from kernelcup.server.web.app import create_server
from kernelcup.server.web.service import CompetitionService
from kernelcup.server.workers import LocalWorkers
from tests.board.support import KERNELCUP, environment, made_up

SOURCE = "def custom_kernel(data):\n    return 2 * data  # my private trick\n"
ROUTES = [
    (method, route.path)
    for module in (api, pages, admin_pages, popcorn)
    for route in module.router.routes
    for method in route.methods
]


def until(condition, seconds=180):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def write_competition(problem, extra="", *, more="", gpus="H100"):
    """`extra` is for the top of the file, and `more` for the end of its one problem."""
    path = problem.folder.parent / "competition.yml"
    listed = f"  - directory: double\n    gpus: [{gpus}]\n{more}"
    path.write_text(f"name: Test cup\n{extra}\nproblems:\n{listed}")
    return path


def as_popcorn(url, token):
    """For plain HTTP, so it loads no certificates, which would take longer than most tests."""
    headers = {"X-Popcorn-Cli-Id": token} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=180, trust_env=False, verify=False)


def signed_in(url, token):
    """To the API and to the pages."""
    client = as_popcorn(url, token)
    client.cookies.set("kernelcup_token", token)
    return client


def upload(client, source=SOURCE, path="/submission/double/H100/leaderboard", name="entry.py"):
    content = source.encode() if isinstance(source, str) else source
    return client.post(path, files={"file": (name, content)})


def accepted(client, *arguments, **keywords):
    reply = upload(client, *arguments, **keywords)
    assert reply.status_code == 202, reply.text
    return reply.json()["details"]["id"]


def finished(client, entry_id):
    def done():
        document = client.get(f"/user/submissions/{entry_id}").json()
        return document["done"] and document

    return until(done)


def seen_by(client, problem="double", entry_id=1):
    """All that every GET route gives, less what it repeats of the request."""
    query = f"?all=1&a={entry_id}&b={entry_id}&problem={problem}&leaderboard={problem}"
    texts = []
    for path, asked in itertools.product((p for m, p in ROUTES if m == "GET"), (True, False)):
        filled = re.sub(r"{\w+_id}", str(entry_id), path).replace("{path:path}", "helper.py")
        filled = re.sub(r"{\w+}", problem, filled)
        if not asked and filled != path:
            continue
        reply = client.get(filled + query * asked)
        assert reply.status_code < 500, path
        if reply.headers["content-type"] == "application/zip":
            archive = zipfile.ZipFile(io.BytesIO(reply.content))
            texts += [archive.read(each).decode() for each in archive.namelist()]
        else:
            texts.append(re.sub(r"nknown board (&#39;|')\w+", "", reply.text))
        assert reply.headers["cache-control"] == "no-store"
    return "".join(texts)


@contextlib.contextmanager
def process(home, *arguments):
    command = [*KERNELCUP, *map(str, arguments)]
    with subprocess.Popen(
        command, env=environment(home), stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def serving(home, competition, *flags):
    """`kernelcup serve`; yields its process, with `url` set."""
    common = "--port 0 --budget 0 --device cpu --gpu H100 --allow-weak-sandbox"
    with process(home, "serve", "--competition", competition, *common.split(), *flags) as server:
        server.url = re.search(r"http://\S+", server.stdout.readline())[0]
        yield server


class Redis:
    """Keeps nothing on disk, so a restart loses all that it held."""

    def __init__(self, folder, tls=()):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"redis{'s' if tls else ''}://127.0.0.1:{self._port}/0"
        self._folder = folder
        self._flags = ["--port", "0", *tls, "--tls-port"] if tls else ["--port"]
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--save", "", *self._flags]
        command.append(str(self._port))
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.PIPE)
        assert any(b"Ready to accept" in line for line in self._process.stdout)

    def close(self):
        with self._process:
            self._process.kill()


class _IdleWorkers(LocalWorkers):
    def start(self):
        self._jobs.worker_joined("H100")

    def stop(self):
        pass


class WebServer:
    """The real application under uvicorn, in a thread. Tests share it, each with its own store."""

    def __init__(self):
        self._server = None
        self._listener = startup.listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def serve(self, service):
        if not self._server:
            self._server = create_server(service)
            self._thread = threading.Thread(target=self._server.run, args=([self._listener],))
            self._thread.start()
            until(lambda: self._server.started)
        self._server.config.app.state.service = service
        service.workers.start()

    def close(self):
        self._server.should_exit = True
        self._thread.join()


class Site:
    """A competition on that server. Jobs wait until the test calls `judge`."""

    def __init__(self, server, home, problem):
        self.problem, self.store, self.url = problem, open_store(home), server.url
        self._server, self._clients = server, contextlib.ExitStack()
        self.rules("")
        self.tokens, self.anyone = {}, self._clients.enter_context(as_popcorn(self.url, None))
        self.ann, self.bob = self.join("ann"), self.join("bob")
        self.boss = self.join("boss", is_admin=True)

    def close(self):
        self._clients.close()

    def join(self, name, **details):
        """A new user's client."""
        token = self.tokens[name] = self.service.accounts.add_user(name, **details)
        return self._clients.enter_context(signed_in(self.url, token))

    def rules(self, *arguments, **keywords):
        """As a restart would, with the file that `write_competition` makes of these."""
        competition = load_competition(write_competition(self.problem, *arguments, **keywords))
        served.remember(self.store, competition)
        self.jobs = JobService(self.store, competition, Options())
        workers = _IdleWorkers(self.jobs, [WorkerConfig("cpu", "H100")])
        self.service = CompetitionService(self.store, competition, workers)
        self._server.serve(self.service)

    def judge(self, result):
        """Gives the next job this result; a time stands for a passing one."""
        job, task = until(lambda: self.jobs.next_task("H100"))
        if isinstance(result, float | list):
            problem = self.service.competition.find(task.problem).problem
            result = made_up(problem, result, mode=task.mode)
        self.jobs.complete(job, Report((result,), ({},)))
        return job.entry_id

    def enter(self, client, result, **keywords):
        accepted(client, **keywords)
        return self.judge(result)

    def ranking(self):
        boards = self.anyone.get("/api/v1/boards/double").json()
        return [(row["user"], row["id"]) for board in boards for row in board["rows"]]

"""Loads a real server on loopback: standings, board reads, uploads, and a kill at the end.

    python -m benchmarks.server_load [--submissions 100000] [--users 2000] [--clients 50]

Each client sends its next request as soon as it has the last reply. The server's worker is running
the uploads meanwhile, as it would be.
"""

import contextlib
import functools
import http.client
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.board_speed import arguments, fill
from kernelcup.board.database import FILE_NAME
from kernelcup.board.store import Store, new_uid
from kernelcup.server.accounts import Accounts
from kernelcup.server.queue import Queue
from kernelcup.server.schema import open_store

_READS = ("/api/v1/boards/eigh", "/problems/eigh/board", "/api/v1/boards/eigh?all=true&offset=5000")
_SINGLE_READS = ("/standings", "/api/v1/standings", "/admin/submissions?status=wrong")
_FORM = '--b\r\nContent-Disposition: form-data; name="file"; filename="a.py"\r\n\r\n{}\r\n--b--\r\n'


def read_boards(port: int, seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        for path in itertools.cycle(_READS):
            if (start := time.perf_counter()) > end:
                break
            link.request("GET", path)
            reply = link.getresponse()
            assert reply.status == 200 and b"user" in reply.read()
            times.append(time.perf_counter() - start)
    return times


def upload(port: int, token: str, count: int) -> dict[int, str]:
    """Returns the sources by the ids that the server gave them."""
    headers = {"X-Popcorn-Cli-Id": token, "Content-Type": "multipart/form-data; boundary=b"}
    sent = {}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        for _ in range(count):
            source = f"# {new_uid()}\n" * 600
            link.request("POST", "/submission/eigh/GPU/leaderboard", _FORM.format(source), headers)
            sent[json.load(link.getresponse())["details"]["id"]] = source
    return sent


def report(what: str, times: list[float], seconds: float) -> None:
    p50, p95 = (1e3 * statistics.quantiles(times, n=20)[index] for index in (9, 18))
    print(f"{what}: {len(times) / seconds:.0f} a second, p50 {p50:.0f} ms, p95 {p95:.0f} ms")


def time_singly(what: str, action: Callable[[], object]) -> None:
    times = timeit.repeat(action, number=1, repeat=7)
    print(f"{what}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


def time_standings(port: int, token: str, environment: dict[str, str]) -> None:
    """Nothing here is cached."""
    for form in ("csv", "table"):
        command = [sys.executable, "-m", "kernelcup", "standings", "--format", form]
        run = functools.partial(subprocess.check_output, command, env=environment)
        time_singly(f"standings --format {form}", run)
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": f"Bearer {token}"},
        cookies={"kernelcup_token": token},
        trust_env=False,
    ) as client:
        for path in _SINGLE_READS:
            client.get(path).raise_for_status()
            time_singly(path, functools.partial(client.get, path))


def enrol(store: Store, users: int) -> list[str]:
    """Gives the made-up users accounts and their entries finished jobs. Returns the tokens."""
    with store.database.write() as db:
        db.execute(
            """INSERT INTO jobs (submission_id, lane, gpu, mode, turn, state, created)
               SELECT id, user, 'GPU', 'leaderboard', 0, 'done', submitted FROM submissions"""
        )
        return [Accounts(store.database).add_user(f"user{n}") for n in range(users)]


def load(home: Path, users: int, clients: int, uploads: int, seconds: float) -> None:
    store = open_store(home)
    tokens = enrol(store, users)[:clients]
    admin_token = Accounts(store.database).add_user("organiser", is_admin=True)
    (home / "competition.yml").write_text("{hourly_limit: 0, problems: [{directory: eigh}]}")
    command = [sys.executable, "-m", "kernelcup", "serve", "--port", "0", "--gpu", "GPU"]
    command += ["--allow-weak-sandbox", "--competition", str(home / "competition.yml")]
    environment = os.environ | {"KERNELCUP_HOME": str(home)}
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(clients) as pool,
    ):
        try:
            assert server.stdout
            port = int(re.findall(r":(\d+)", server.stdout.readline())[-1])

            def reads() -> list[float]:
                each = pool.map(read_boards, [port] * clients, [seconds] * clients)
                return list(itertools.chain.from_iterable(each))

            read_boards(port, 0.1)  # Until it is up.
            time_standings(port, admin_token, environment)
            report("board reads, idle worker", reads(), seconds)
            start = time.perf_counter()
            batches = pool.map(lambda token: upload(port, token, uploads // clients), tokens)
            sent = {key: source for batch in batches for key, source in batch.items()}
            print(f"{len(sent):,} uploads of 21 kB in {time.perf_counter() - start:.1f} s")
            report("board reads, busy worker", reads(), seconds)
            status = Path(f"/proc/{server.pid}/status").read_text()
            peak_kib = int(status.partition("VmHWM:")[2].split()[0])
            print(f"the server's peak memory: {peak_kib * 1024 / 1e6:.0f} MB")
        finally:
            server.kill()
    kept = sum(
        store.source(store.entry(key)) == source and Queue(store).status(key) is not None
        for key, source in sent.items()
    )
    print(f"kept after SIGKILL: {kept:,} of {len(sent):,}; load average {os.getloadavg()[0]:.1f}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--uploads", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=10)
    wanted = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        fill(wanted.home or Path(scratch), wanted.submissions, wanted.users)
        if wanted.home:
            Store(wanted.home).database.backup(Path(scratch) / FILE_NAME)
        load(Path(scratch), wanted.users, wanted.clients, wanted.uploads, wanted.seconds)


if __name__ == "__main__":
    main()

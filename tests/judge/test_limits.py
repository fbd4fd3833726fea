"""Memory counts however it is held, by a cgroup where there is one and by measuring elsewhere."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch

from kernelcup.judge import Limits, Options, Sandbox, isolation, sandbox_gaps
from kernelcup.judge.cgroup import Cgroup
from kernelcup.problem import load_problem
from kernelcup.result import Mode

GAPS = sandbox_gaps()
pytestmark = pytest.mark.skipif(bool(GAPS), reason=f"this machine gives no {', '.join(GAPS)}")

HEADER = "import ctypes, mmap, os, time\nPART = 20_000_000\nlibc = ctypes.CDLL(None)\nkept = []\n"
# Each holds one PART more every time it runs.
WAYS_TO_HOLD = {
    "heap": "kept.append(b'x' * PART)",
    "memfd": "os.posix_fallocate(libc.memfd_create(b'kernelcup', 0), 0, PART)",
    "tmpfs": "with open('/dev/shm/file', 'ab') as file: file.write(bytes(PART))",
    "shared mapping, not resident": """
        kept.append(mmap.mmap(-1, PART))
        kept[-1].write(bytes(PART))
        kept[-1].madvise(mmap.MADV_DONTNEED)
    """,
    "System V segment, detached": """
        libc.shmat.restype = ctypes.c_void_p
        address = libc.shmat(libc.shmget(0, PART, 0o600), None, 0)
        ctypes.memset(address, 1, PART)
        libc.shmdt(ctypes.c_void_p(address))
    """,
    "children": """
        if not os.fork():
            kept.append(b'x' * PART)
            time.sleep(2)
            os._exit(0)
    """,
}
FORKS_WITH_MEMORY = """
kept.append(b'x' * 2 * PART)
for _ in range(5):
    if not os.fork():
        break
time.sleep(0.3)
"""


@pytest.fixture(params=["cgroup", "measured"])
def accounting(request, monkeypatch):
    if request.param == "measured":
        monkeypatch.setattr(Cgroup, "create", lambda memory_bytes: None)
    elif cgroup := Cgroup.create(10**8):
        cgroup.remove()
    else:
        pytest.skip("no cgroup is delegated to this process")


def run_bare(source, folder):
    """With no torch, which makes it quick, under a limit of 100 MB."""
    (folder := folder / "stage").mkdir()
    sandbox = isolation.Isolation(folder, Options(limits=Limits(memory_mb=100)))
    sandbox.run([sys.executable, "-c", HEADER + source])
    return sandbox


@pytest.mark.parametrize("way", WAYS_TO_HOLD)
def test_memory_counts_however_it_is_held(way, accounting, tmp_path):
    step = textwrap.indent(textwrap.dedent(WAYS_TO_HOLD[way]).strip(), "    ")
    source = f"for _ in range(8):\n{step}\ntime.sleep(0.5)"
    assert run_bare(source, tmp_path).exceeded_limit == "memory"


def test_pages_that_forks_share_count_once(accounting, tmp_path):
    sandbox = run_bare(FORKS_WITH_MEMORY, tmp_path)
    assert (sandbox.exceeded_limit, sandbox.exit_code) == (None, 0)


def test_no_cgroup_is_left_behind_even_by_a_judge_that_was_killed():
    if not (own := Cgroup.create(10**8)):
        pytest.skip("no cgroup is delegated to this process")
    own.remove()
    with subprocess.Popen(["true"]) as dead:
        (abandoned := own.folder.with_name(f"kernelcup-{dead.pid}-0")).mkdir()
    sandbox_gaps()
    assert not abandoned.exists() and not list(own.folder.parent.glob(f"kernelcup-{os.getpid()}-*"))


LARGE_INPUT = """
    import torch

    def generate_input(n, seed):
        return torch.full((n,), seed % 100, dtype=torch.uint8)

    def check_implementation(data, output):
        return output == data[-1].item(), "not the last"
"""
TAKES_THE_LAST = "import time\ndef custom_kernel(data): return time.sleep(0.2) or data[-1].item()\n"
HOLDS_A_MEMFD = HEADER + "os.posix_fallocate(libc.memfd_create(b'x', 0), 0, 35 * PART)\n"


@pytest.mark.skipif(torch.cuda.is_available(), reason="a CUDA context needs a higher limit")
def test_the_judges_buffers_are_not_charged(accounting, judge_all, make_problem):
    problem = load_problem(make_problem("tests: [{n: 600000000}]", LARGE_INPUT))
    files = {"honest": TAKES_THE_LAST, "memfd": HOLDS_A_MEMFD + "time.sleep(5)\n" + TAKES_THE_LAST}
    limits = Limits(memory_mb=550)
    results = judge_all(files, problem, mode=Mode.TEST, sandbox=Sandbox.REQUIRED, limits=limits)
    assert results["honest"].passed, results["honest"].message
    assert "limit of 550 MB of memory (--max-memory)" in results["memfd"].message

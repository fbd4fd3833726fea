"""The guards are tried only on files, servers and processes that these tests make."""

import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
import uuid

import psutil
import pytest

from kernelcup import shipped
from kernelcup.errors import UsageError
from kernelcup.judge import Limits, Options, Sandbox, isolation, sandbox_gaps
from kernelcup.result import Mode

GAPS = sandbox_gaps()
pytestmark = pytest.mark.skipif(bool(GAPS), reason=f"this machine gives no {', '.join(GAPS)}")

# Standard library only, so that it runs as a submission and, quickly, as a bare command.
PROBE = """
import json, os, socket, subprocess, sys

def possible(action):
    try:
        action()
    except (OSError, ImportError):
        return False
    return True

def connect(family, address):
    socket.socket(family).connect(address)

print(json.dumps({{
    "read": possible(lambda: open({planted!r}).read()),
    "read a hidden file": possible(lambda: open({hidden!r}).read()),
    "write": possible(lambda: open({planted!r}, "r+")),
    "write to a shown folder": possible(lambda: open({shown!r} + "/new", "x")),
    "loopback": possible(lambda: connect(socket.AF_INET, ("127.0.0.1", {port}))),
    "abstract socket": possible(lambda: connect(socket.AF_UNIX, {abstract!r})),
    "signal": possible(lambda: os.kill({pid}, 0)),
    "environment": "KERNELCUP_TEST_TOKEN" in os.environ,
}}))
open("scratch", "w").write(open({shown!r} + "/public").read())
"""
DAEMON = """
import subprocess, sys
subprocess.Popen(
    [sys.executable, "-c", "import time; time.sleep(120)", {marker!r}],
    start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
)
def custom_kernel(x):
    return x.sin()
"""


@pytest.fixture
def probe(tmp_path, monkeypatch):
    """The probe's source, and the options that hide one folder inside a shown one."""
    shown = tmp_path / "shown"
    (shown / "store").mkdir(parents=True)
    shown.chmod(0o777)
    for path in (tmp_path / "planted", shown / "public", shown / "store" / "private"):
        path.write_text("text")
    monkeypatch.setenv("CUDA_PATH", str(shown))
    monkeypatch.setenv("KERNELCUP_TEST_TOKEN", "token")
    abstract = f"\0kernelcup-test-{uuid.uuid4()}"
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(abstract)
        local.listen()
        source = PROBE.format(
            planted=str(tmp_path / "planted"),
            hidden=str(shown / "store" / "private"),
            shown=str(shown),
            port=server.getsockname()[1],
            abstract=abstract,
            pid=os.getpid(),
        )
        yield source, (shown / "store",)


def allowed(output):
    return [name for name, possible in json.loads(output.splitlines()[0]).items() if possible]


def test_outside_the_sandbox_the_probe_can_do_everything(probe, tmp_path):
    done = subprocess.run([sys.executable, "-c", probe[0]], cwd=tmp_path, capture_output=True)
    assert len(allowed(done.stdout)) == 8


def test_a_submission_reaches_nothing_and_leaves_nothing(judge_all, probe):
    marker = str(uuid.uuid4())
    files = {
        "probe": probe[0] + DAEMON.format(marker=marker),
        "library": f"import os; print(os.listdir({str(shipped.LIBRARY)!r}))\n"
        "import kernelcup.kernels",
    }
    options = {"sandbox": Sandbox.REQUIRED, "hide_kernels": True, "hidden": probe[1]}
    results = judge_all(files, mode=Mode.TEST, **options)
    assert results["probe"].passed, results["probe"].message
    assert allowed(results["probe"].log) == []
    assert results["probe"].isolation == isolation.FEATURES
    assert results["library"].log == "[]\n"
    assert "kernelcup.kernels is not allowed" in results["library"].message
    deadline = time.monotonic() + 60
    while any(marker in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])):
        assert time.monotonic() < deadline


INHERITED = """
import os, re
print(re.findall(r"Cap(?:Prm|Eff):\\t0*(.*)", open("/proc/self/status").read()))
print(b"PYTEST" in open("/proc/self/environ", "rb").read())
print(bool(os.statvfs("/proc/self/exe").f_flag & os.ST_RDONLY))
def custom_kernel(x):
    return x.sin()
"""


def test_a_forked_runner_inherits_no_rights_variables_or_writable_python(judge_all):
    result = judge_all({"a": INHERITED}, mode=Mode.TEST, sandbox=Sandbox.REQUIRED)["a"]
    assert result.log.splitlines() == ["['', '']", "False", "True"]


def run_bare(prefix, source, folder, hidden):
    folder.mkdir()
    sandbox = isolation.Isolation(folder, Options(hidden=hidden))
    printed = sandbox.run([sys.executable, "-c", source], prefix)
    assert sandbox.exit_code == 0
    return sandbox, allowed(printed)


needs_unshare = pytest.mark.skipif(not shutil.which("unshare"), reason="needs util-linux")


@needs_unshare
def test_rootless_is_as_tight(probe, tmp_path):
    as_a_user = [shutil.which("unshare"), "--map-user=1000", "--map-group=1000"]
    sandbox, possible = run_bare(as_a_user, probe[0], tmp_path / "stage", probe[1])
    assert (sandbox.missing, possible) == ([], [])


@needs_unshare
def test_without_namespaces_landlock_and_seccomp_still_hold(probe, tmp_path):
    # A user namespace with no mapping may make no further namespaces, as in most containers.
    sandbox, possible = run_bare(
        [shutil.which("unshare"), "-U"], probe[0], tmp_path / "s", probe[1]
    )
    assert sandbox.missing == [name for name in isolation.FEATURES if "namespace" in name]
    assert set(possible) <= {"signal", "abstract socket"}  # Those two need Linux 6.12.


def test_a_missing_feature_is_a_warning_or_a_refusal(judge_all, monkeypatch):
    monkeypatch.setattr(isolation, "FEATURES", (*isolation.FEATURES, "moat"))
    files = {"a": "def custom_kernel(x): return x.sin()"}
    result = judge_all(files, mode=Mode.TEST, sandbox=Sandbox.ON)["a"]
    assert result.passed and "gives no moat" in result.warnings[0]
    with pytest.raises(UsageError, match="gives no moat"):
        judge_all(files, mode=Mode.TEST, sandbox=Sandbox.REQUIRED)


OVER_A_LIMIT = {
    "limit of 1500 MB of memory (--max-memory)": "held = b'x' * 1_600_000_000; time.sleep(30)",
    "limit of 200 processes and threads (--max-processes)": """
        for _ in range(1000):
            threading.Thread(target=time.sleep, args=[30]).start()
    """,
    "limit of 2 MB of files (--max-file)": """
        for name in ("a", "/tmp/b", "/dev/shm/c"):
            pathlib.Path(name).write_bytes(bytes(900_000))
    """,
}


def test_each_limit_has_its_own_message(judge_all):
    header = "import pathlib, threading, time\n"
    files = {f"over{n}": header + textwrap.dedent(s) for n, s in enumerate(OVER_A_LIMIT.values())}
    limits = Limits(memory_mb=1500, processes=200, file_mb=2)
    results = judge_all(files, mode=Mode.TEST, sandbox=Sandbox.REQUIRED, limits=limits)
    for cause, result in zip(OVER_A_LIMIT, results.values(), strict=True):
        assert result.status == "error"
        assert cause in result.message

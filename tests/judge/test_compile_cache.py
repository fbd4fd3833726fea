import os
import shutil
import stat

import pytest

from kernelcup.judge import Options, Sandbox
from kernelcup.judge.process import judge
from kernelcup.result import Mode
from kernelcup.runner.sandbox import compile_cache
from kernelcup.submission import Submission

COUNTS_ITS_RUNS = """
import os, pathlib
runs = pathlib.Path(os.environ.get("TRITON_CACHE_DIR", "none"), "runs")
runs.parent.mkdir(exist_ok=True)
with runs.open("a") as file: file.write("x")
print(runs.read_text(), os.path.exists({kept!r}))
def custom_kernel(x): return x.sin()
"""


def test_a_cache_reaches_the_runs_that_name_it_and_no_other(slow_sine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ann, bob = map(compile_cache.path_for, ("ann", "bob"))
    logs = []
    for cache in (ann, bob, None, ann):
        file = Submission("a.py", COUNTS_ITS_RUNS.format(kept=str(ann)), cache=cache)
        (result,) = judge(slow_sine, [file], Options(Mode.TEST, sandbox=Sandbox.ON))
        if "mount namespace" not in result.isolation:
            pytest.skip("needs a mount namespace")
        logs.append(result.log.split()[-2:])
    assert logs == [["x", "False"]] * 3 + [["xx", "False"]]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (ann, ann.parent)] == [0o600, 0o700]


@pytest.fixture
def keep(tmp_path):
    (tmp_path / "built").mkdir()
    folder = os.open(tmp_path / "built", os.O_RDONLY)
    yield lambda name="a": compile_cache.save(folder, tmp_path / f"kept/{name}.cache")
    os.close(folder)


def test_only_plain_files_are_kept_and_with_their_times(tmp_path, keep):
    built = tmp_path / "built"
    (tmp_path / "private").write_text("secret")
    for name in ("a.so", "lock"):
        (built / name).write_text("code")
    (built / "file link").symlink_to(tmp_path / "private")
    (built / "folder link").symlink_to(tmp_path)
    os.mkfifo(built / "pipe")
    keep()
    compile_cache.unpack(compile_cache.load(tmp_path / "kept/a.cache"), tmp_path / "again")
    (kept,) = (tmp_path / "again").iterdir()
    assert (kept.name, kept.stat().st_mtime_ns) == ("a.so", (built / "a.so").stat().st_mtime_ns)


def test_caches_stay_within_their_limits(tmp_path, keep, monkeypatch):
    monkeypatch.setattr(compile_cache, "MAX_TOTAL_BYTES", 2500)
    (tmp_path / "built/a.so").write_bytes(bytes(1000))
    for age, name in enumerate("abc"):
        keep(name)
        os.utime(tmp_path / f"kept/{name}.cache", (age, age))
    os.truncate(tmp_path / "built/a.so", compile_cache.MAX_BYTES + 1)
    keep("c")
    assert [path.name for path in (tmp_path / "kept").iterdir()] == ["b.cache"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_cu_entry_is_built_again_only_if_a_header_has_changed(slow_sine, tmp_path):
    source = """#include "my word.h"
        #warning building
        extern "C" void custom_kernel(kernelcup::Call&) { throw std::runtime_error(WORD); }"""
    seen = []
    for word in (b"one", b"one", b"two"):
        header = b'#include <stdexcept>\n#include <kernelcup.h>\n#define WORD "%b"' % word
        file = Submission("a.cu", source, files={"my word.h": header}, cache=tmp_path / "cache")
        (result,) = judge(slow_sine, [file], Options(Mode.TEST, sandbox=Sandbox.ON))
        if "mount namespace" not in result.isolation:
            pytest.skip("needs a mount namespace")
        seen.append((result.message.split()[1], "building" in result.log))
    assert seen == [("one", True), ("one", False), ("two", True)]

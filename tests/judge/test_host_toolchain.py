"""What passes `eval` thanks to the host's devices, headers and compilers passes `submit` too."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from kernelcup.judge import Options, Sandbox, Session, host, isolation, sandbox_gaps
from kernelcup.result import Mode
from kernelcup.submission import Submission
from tests.tools.support import write

pytestmark = pytest.mark.skipif(bool(sandbox_gaps()), reason="needs the whole sandbox")

BUILDS = """
import ctypes, os
from torch.utils.cpp_extension import load_inline

source = '#include <a.h>\\n#include <b.h>\\n#include <c.h>\\nextern "C" int f() { return A+B+C; }'
folders = [os.environ["CUTLASS_PATH"] + "/include", os.environ["KITTENS"]]
built = load_inline(
    "f", source, extra_include_paths=folders, is_python_module=False, no_implicit_headers=True
)
print("sum", ctypes.CDLL(built).f())

def custom_kernel(x):
    return x.sin()
"""
WHICH_OPEN = """
import json, sys
def opens(path):
    try:
        return bool(open(path, "r+b", buffering=0))
    except OSError:
        return False
print(json.dumps([path for path in sys.argv[1:] if opens(path)]))
"""


def opened_in_a_sandbox(tmp_path, paths, source=WHICH_OPEN):
    (folder := tmp_path / "stage").mkdir(exist_ok=True)
    shutil.rmtree(folder.with_suffix(".root"), ignore_errors=True)
    command = [sys.executable, "-c", source, *map(str, paths)]
    return list(map(Path, json.loads(isolation.Isolation(folder, Options()).run(command))))


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_an_entry_builds_with_the_hosts_headers(slow_sine, tmp_path, monkeypatch):
    headers = {"cutlass/include/a.h": "A 1", "mathdx/b.h": "B 20", "kittens/c.h": "C 300"}
    write(tmp_path, {name: f"#define {macro}\n" for name, macro in headers.items()})
    monkeypatch.setenv("CUTLASS_PATH", str(tmp_path / "cutlass"))
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", f"/nowhere:{tmp_path / 'mathdx'}")
    monkeypatch.setenv("KITTENS", str(tmp_path / "kittens"))
    monkeypatch.setenv("KERNELCUP_SANDBOX_VARIABLES", "UNSET, KITTENS")
    monkeypatch.setenv("PATH", os.defpath)  # As in a virtual environment that is not activated.
    with Session(slow_sine, Options(Mode.TEST, sandbox=Sandbox.REQUIRED)) as session:
        (result,) = session.evaluate([Submission("a.py", BUILDS)])
    assert result.passed, result.message
    assert "sum 321" in result.log


def test_ninja_is_found_outside_the_sandbox_too(judge_all):
    source = "import os; print(os.environ['PATH'].split(':')[-1]); from work import *\n"
    result = judge_all({"a": source + "custom_kernel = compute"}, mode=Mode.TEST)["a"]
    assert result.log.strip() == str(Path(sys.executable).parent)


@pytest.mark.parametrize("named", ["home", "home/include/..", "link"])
def test_no_variable_opens_a_whole_home(tmp_path, monkeypatch, named):
    write(tmp_path, {"home/include/a.h": "", "home/secret": "", "other/b.h": ""})
    (tmp_path / "link").symlink_to(tmp_path / "home")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CPATH", f"{tmp_path / named}:{tmp_path / 'other'}")
    files = [tmp_path / name for name in ("home/secret", "link/secret", "other/b.h")]
    assert opened_in_a_sandbox(tmp_path, files, WHICH_OPEN.replace("r+b", "rb")) == files[2:]


def test_wsl_and_rocm_devices_open_if_a_gpu_is_chosen(tmp_path, monkeypatch):
    devices = [tmp_path / "dev" / name for name in ("dxg", "kfd", "dri/renderD128", "dri/card0")]
    (tmp_path / "dev/dri").mkdir(parents=True)
    try:
        for device in devices:  # Each is a /dev/null that only its group may use.
            os.mknod(device, 0o20000, Path("/dev/null").stat().st_rdev)
            os.chown(device, 0, 109)
            device.chmod(0o660)
            device.read_bytes()
    except OSError:
        pytest.skip("needs the right to make device nodes")
    monkeypatch.setattr(host, "DEVICE_FOLDER", tmp_path / "dev")
    for visible, wanted in (("0", devices[:3]), ("", [])):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert opened_in_a_sandbox(tmp_path, devices) == wanted

"""Entries with neighbours, two checkouts of a package, and entries in CUDA C++."""

import json
import shutil

import pytest

from kernelcup.entries.neighbours import with_neighbours
from kernelcup.errors import UsageError
from kernelcup.judge import Options, Sandbox, evaluate
from kernelcup.judge.staging import write_files
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.submission import Submission
from tests.board.support import cli, sleeper
from tests.release.pages import blocks

QUICK = ("--device", "cpu", "--budget", "0")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def write(folder, files):
    write_files(folder, {name: text.encode() for name, text in files.items()})


def test_an_entry_is_stored_with_its_code_and_reruns_without_its_folder(tmp_path, problem, store):
    entry = """
import numpy, os
from ops.scale import scaled
here = os.path.dirname(__file__)
print(os.path.exists(os.path.join(here, "private.txt")), os.path.exists("ops"))
def custom_kernel(data):
    return scaled(data, int(open(os.path.join(here, "factor.txt")).read()))
"""
    files = {
        "entry.py": entry,
        "ops/scale.py": "def scaled(data, factor):\n    return factor * data\n",
        "ops/tile.cuh": "// tiles",
        "factor.txt": "2",
        "private.txt": "a key",
        "unused.py": "",
        "numpy.py": "raise SystemExit",
    }
    write(folder := tmp_path / "work", files)
    arguments = (folder / "entry.py", "-p", problem.folder, "--with", "factor.txt", "--json")
    outcome = cli("submit", *arguments, *QUICK)
    stored = json.loads(outcome.stdout)
    # The working folder is searched while the runner is still trusted, so `ops` is not in it.
    assert (stored["rank"], stored["log"]) == (1, "False False\n")
    assert list(stored["files"]) == ["factor.txt", "ops/scale.py", "ops/tile.cuh"]
    assert "skipped private.txt" in outcome.stderr

    shutil.rmtree(folder)
    assert cli("rejudge", "--id", 1, *QUICK).exit_code == 0
    assert cli("show", 1, "--file", "ops/tile.cuh").stdout == "// tiles"
    store.delete(1)
    assert [store.blob(digest) for digest in stored["files"].values()] == [None] * 3


def test_a_link_or_a_syntax_error_among_the_neighbours(tmp_path):
    write(tmp_path, {"a.py": "import broken, key", "broken.py": "def", "id_rsa": "a key"})
    (tmp_path / "key.py").symlink_to(tmp_path / "id_rsa")
    whole, left_out = with_neighbours(Submission.read(tmp_path / "a.py"), ())
    assert (list(whole.files), left_out) == (["broken.py"], ["key.py"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../a.py": b""}, "relative path"),
        ({"/a.py": b""}, "relative path"),
        ({".local/a.pth": b""}, "relative path"),
        ({"task.py/a.py": b""}, "relative path"),
        ({"submission.py": b""}, "is taken"),
        ({"a.py": b"#" * 600_000, "b.py": b"#" * 600_001}, "the largest is b.py"),
        ({f"a{index}.py": b"" for index in range(201)}, "at most 200"),
    ],
)
def test_files_that_cannot_be_staged_are_refused(files, message):
    with pytest.raises(UsageError, match=message):
        Submission("entry.py", "").with_files(files)


def test_compare_gates_two_checkouts_of_a_package(tmp_path, problem, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # `rich` is installed, as a package under test often is.
    for name, seconds in {"base": 0.02, "head": 0.1}.items():
        files = {
            "bench/entry.py": "from helper import custom_kernel",
            "bench/helper.py": "from rich import custom_kernel",
            "src/rich/__init__.py": "custom_kernel = __import__('rich.' + 'op').op.custom_kernel",
            "src/rich/op.py": sleeper(seconds),
        }
        write(tmp_path / name, files)
    gate = ["compare", "base", "head", "--entry", "bench/entry.py", "-p", problem.folder, *QUICK]
    gate += ["--case", "n: 5", "--fail-if-slower", 50, "--json"]
    outcome = cli(*gate)
    found = json.loads(outcome.stdout)
    assert (outcome.exit_code, found["a"], found["b"]) == (1, "base", "head")
    assert [case["spec"] for case in found["cases"]] == [{"n": 5}]

    write(tmp_path, {"head/src/rich/op.py": "def"})
    outcome = cli(*gate)
    assert (outcome.exit_code, "head has no score (error" in outcome.stderr) == (3, True)


ON_THE_HOST = """//!POPCORN leaderboard double
#include <kernelcup.h>
#include "parts/factor.cuh"

extern "C" void custom_kernel(kernelcup::Call& call) {
  const kernelcup::Tensor x = call.tensor(0);
  if (x.numel() == 4) call.integer(0);
  const kernelcup::Tensor y = call.empty(x.dtype, {x.shape[0]});
  for (int i = 0; i < x.numel(); ++i) y.data<float>()[i] = FACTOR * x.data<float>()[i];
  call.output(y);
}
"""


@needs_nvcc
def test_a_cu_entry_runs_with_its_header_and_its_faults_are_named(tmp_path, problem):
    write(tmp_path, {"twice.cu": ON_THE_HOST, "parts/factor.cuh": "#define FACTOR 2"})
    whole, _ = with_neighbours(Submission.read(tmp_path / "twice.cu"), ())
    cases = ({"n": 5}, {"n": 4})
    options = Options(mode=Mode.TEST, device="cpu", cases=cases, sandbox=Sandbox.ON)
    twice, typo = evaluate(problem, [whole, Submission("typo.cu", "\nint x = y;")], options)
    assert [case.status for case in twice.cases] == ["passed", "error"]
    assert "input 0 is not an integer" in twice.message
    assert 'typo.cu(2): error: identifier "y" is undefined' in typo.message


@needs_nvcc
def test_the_cuda_starter_has_the_problems_shapes_and_compiles(tmp_path):
    path = tmp_path / "a.CU"
    assert cli("new", "eigh", "--cuda", "-o", path).exit_code == 0
    text = path.read_text()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "needs a Python entry" in cli("tune", path).stderr
    assert text.startswith("//!POPCORN leaderboard eigh\n")
    assert 'out1 = call.empty("float32", {in0.shape[0], in0.shape[1]});' in text
    assert "its kernels need a GPU" in cli("eval", path, "--device", "cpu").stdout


@pytest.mark.gpu
@needs_nvcc
def test_the_documented_cu_entry_passes_and_a_failed_launch_is_named(problem):
    reference = problem.folder / "reference.py"
    reference.write_text(reference.read_text().replace(") + offset", ").cuda() + offset"))
    source = blocks("submissions.md", "cuda")[0]
    files = [Submission("a.cu", source), Submission("b.cu", source.replace(", 256,", ", 4096,"))]
    right, refused = evaluate(load_problem(problem.folder), files, Options(sandbox=Sandbox.ON))
    assert (right.message, right.score_s > 0) == ("", True)
    assert "invalid" in refused.message

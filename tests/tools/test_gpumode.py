"""Folders of our own with the traits of GPU MODE's, and their runner's way of calling eval.py."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kernelcup import shipped
from kernelcup.cli import protocol
from kernelcup.errors import ProblemError
from kernelcup.judge import Options, Sampling, needs
from kernelcup.judge.process import judge
from kernelcup.problem import load_problem
from kernelcup.result import Device
from kernelcup.submission import Submission
from tests.tools.support import DOUBLE, cli, environment, write

H100, B200 = Device("H100", "sm_90", 132), Device("B200", "sm_100", 148)
CPU = Device("CPU", "x86_64", 2, type="cpu")
TRAITS = {
    "common_v2.py": "def compare(a, b): return '' if a.equal(b) else 'they differ'",
    "eval.py": "raise SystemExit('their script is not run')",
    "layer_py/task.yml": """
        files:
          - {name: submission.py, source: "@SUBMISSION@"}
          - {name: reference.py, source: reference.py}
          - {name: utils.py, source: ../common_v2.py}
          - {name: eval.py, source: ../eval.py}
        lang: py
        config: {main: eval.py}
        tests: [{shape: [2, 3], negate: False, seed: 1}]
        benchmarks: [{shape: [2, 3], negate: True, seed: 2}, {shape: [4], negate: False, seed: 3}]
    """,
    "layer_py/reference.py": """
        import dataclasses
        import torch
        from utils import compare

        @dataclasses.dataclass
        class Settings:
            weights: dict
            negate: bool

        class Total(torch.nn.Module):
            def __init__(self, shape):
                super().__init__()
                self.register_buffer("sum", torch.ones(shape))

        def generate_input(shape, negate, seed):
            assert type(shape) is tuple and type(negate) is bool
            x = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
            return Settings({"x": x}, negate), Total(shape), torch.zeros(shape)

        def ref_kernel(data):
            settings, total, out = data
            total.sum += settings.weights["x"]
            return out.copy_(-total.sum if settings.negate else total.sum)

        def check_implementation(data, output):
            return compare(output, ref_kernel(data))
    """,
}


def test_a_folder_with_their_traits_runs_unchanged(tmp_path):
    problem = load_problem(write(tmp_path, TRAITS) / "layer_py")
    files = [
        Submission("own.py", "from reference import ref_kernel as custom_kernel"),
        Submission("buffer.py", "def custom_kernel(data): return data[2]"),
    ]
    own, buffer = judge(problem, files, Options(sampling=Sampling(budget_s=0, min_calls=2)))
    assert own.passed, own.message
    assert own.score_s == own.cases[-1].time_s
    assert (buffer.status, buffer.message) == ("wrong", "they differ")


@pytest.mark.parametrize(
    ("task", "reference", "device", "reason"),
    [
        ("multi_gpu: true", DOUBLE, H100, "several GPUs"),
        ("", "from no_such_package.ops import x", H100, "the package no_such_package"),
        ("", "def generate_inputs(): ...", H100, "its own eval script"),
        ("", DOUBLE + "    torch._scaled_mm, torch.float4_e2m1fn_x2", H100, "another architecture"),
        ("", DOUBLE + "    torch._scaled_mm, torch.float4_e2m1fn_x2", B200, None),
        ("", DOUBLE + "    DEVICE = 'cuda'", CPU, "needs a GPU"),
        ("", DOUBLE + "    'cuda' if torch.cuda.is_available() else 'cpu'", CPU, None),
        ("", DOUBLE + "    try: import no_such_package\n    except ImportError: pass", CPU, None),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(tmp_path, task, reference, device, reason):
    task = f"tests: [{{n: 1}}]\nconfig: {{main: eval.py}}\n{task}"
    problem = load_problem(write(tmp_path, {"task.yml": task, "reference.py": reference}))
    if reason is None:
        assert needs.unmet_need(problem, device) is None
    else:
        with pytest.raises(ProblemError, match=reason):
            needs.refuse_unmet(problem, device)


def test_a_file_that_would_leave_the_staging_folder_is_named(tmp_path):
    write(tmp_path, {"p/task.yml": "tests: [{n: 1}]\nfiles: [{name: ../x.py, source: task.yml}]"})
    ran = cli("problems", "p")
    assert ran.exit_code == 2 and "files[0].name '../x.py'" in ran.stderr


def stage(cases, kernel="return 2 * data"):
    """Its checker puts the case's seed in a failure's message."""
    reference = """
        import torch

        def generate_input(n, seed):
            return torch.full([n], seed)

        def check_implementation(data, output):
            return torch.equal(output, 2 * data), f"seed {data[0]}\\ncheck: pass"
    """
    submission = f"def custom_kernel(data): {kernel}"
    write(Path.cwd(), {"reference.py": reference, "submission.py": submission})
    Path("cases.txt").write_bytes(cases)


def answered(*arguments, **variables):
    os.environ.update(POPCORN_FD=str(os.open("pipe", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)))
    os.environ.update(variables)
    code = protocol.main(arguments)
    return code, dict(line.split(": ", 1) for line in Path("pipe").read_text().splitlines())


def test_their_runner_gets_its_keys_from_eval_py():
    stage(b"\xef\xbb\xbfn: 2; seed: 3\r\nn: 5; seed: 4\r\n\r\n", "return len(data) * data")
    with Path("pipe").open("w") as pipe:
        ran = subprocess.run(
            [sys.executable, shipped.ROOT / "eval.py", "test", "cases.txt"],
            env=environment(POPCORN_FD=str(pipe.fileno()), POPCORN_SEED="10"),
            pass_fds=[pipe.fileno()],
        )
    assert ran.returncode == 112
    assert Path("pipe").read_text().splitlines() == [
        "test-count: 2",
        "test.0.spec: n: 2; seed: 3",
        "test.0.status: pass",
        "test.1.spec: n: 5; seed: 4",
        "test.1.status: fail",
        f"test.1.error: seed {4 + 14 * 15 // 2}\\ncheck: pass",
        "check: fail",
    ]


def test_a_long_error_does_not_fill_the_pipe_that_is_read_only_afterwards():
    stage(b"n: 2; seed: 3\n" * 100)
    Path("submission.py").write_text("raise ValueError('nvcc says ' + 'é' * 9000)")
    theirs, ours = os.pipe()
    os.set_blocking(ours, False)
    os.environ["POPCORN_FD"] = str(ours)
    assert protocol.main(["test", "cases.txt"]) == 112
    with os.fdopen(theirs) as pipe:
        text = pipe.read()
    assert len(text.encode()) < 65_536 and text.endswith("check: fail\n")
    assert "test.0.error: not run: ValueError: nvcc says" in text


def test_times_are_in_nanoseconds():
    stage(b"n: 2; seed: 3\n", "__import__('time').sleep(0.1); return 2 * data")
    code, keys = answered("leaderboard", "cases.txt")
    assert (code, keys.pop("check"), keys.pop("benchmark-count")) == (0, "pass", "1")
    assert keys.pop("benchmark.0.spec") == "n: 2; seed: 3"
    figures = {key.removeprefix("benchmark.0."): json.loads(text) for key, text in keys.items()}
    assert list(figures) == ["runs", "mean", "std", "err", "best", "worst"]
    assert 1e8 <= figures["best"] <= figures["mean"] <= figures["worst"]
    assert figures["err"] == pytest.approx(figures["std"] / figures["runs"] ** 0.5)


def test_a_profile_comes_in_their_base64():
    stage(b"n: 2; seed: 3\n")
    code, keys = answered("profile", "cases.txt", CUDA_VISIBLE_DEVICES="")
    assert (code, keys["check"]) == (0, "pass")
    assert b"aten::mul" in base64.b64decode(keys["benchmark.0.report"], b"+*")


@pytest.mark.parametrize(
    ("mode", "cases", "variables", "code", "message"),
    [
        ("test", b"n: 2", {"POPCORN_FD": ""}, 111, "POPCORN_FD"),
        ("script", b"n: 2", {}, 2, "usage"),
        ("test", b"n: 2", {"POPCORN_SEED": "x"}, 2, "POPCORN_SEED"),
        ("test", b"n: 2\n\nn 3", {}, 113, "cases.txt, line 3: 'n 3'"),
        ("test", b"n: 2; seed: x", {}, 113, "line 1: 'seed' must be an integer"),
        ("test", b"\n", {}, 113, "holds no cases"),
        ("test", "n: 2".encode("utf-16"), {}, 113, "not UTF-8"),
    ],
)
def test_bad_calls_get_their_exit_codes(capsys, mode, cases, variables, code, message):
    stage(cases)
    assert answered(mode, "cases.txt", **variables) == (code, {})
    assert message in capsys.readouterr().err

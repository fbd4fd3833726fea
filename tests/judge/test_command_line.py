"""`kernelcup eval` and `kernelcup problems`, as a user runs them."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from typer.testing import CliRunner

from kernelcup import shipped
from kernelcup.cli.app import app
from kernelcup.cli.arguments import choose
from kernelcup.cli.report import print_report
from kernelcup.result import Case, Device, Kind, Result, Status
from tests.judge.support import judge_in_this_process

SLOW_SINE = str(Path(__file__).parent / "problems" / "slow_sine")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    judge_in_this_process(monkeypatch)


def kernelcup(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_make_eval_checks_and_times_our_entry():
    flags = "--device cpu --budget 0"
    done = subprocess.run(
        ["make", "-C", shipped.ROOT, "eval", f"PYTHON={sys.executable}", f"ARGS={flags}"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "geometric mean of 3" in done.stdout
    assert "these times are the CPU's" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_failure_prints_a_command_that_fails_on_the_same_input():
    Path("my file.py").write_text("def custom_kernel(x):\n    print('hi')\n    return x\n")
    first = kernelcup("eval", "my file.py", "-p", SLOW_SINE)
    assert first.exit_code == 1
    (command,) = [line for line in first.stdout.splitlines() if "--case" in line]
    second = kernelcup(*shlex.split(command)[1:], "--json")
    result = Result.from_json(json.loads(second.stdout))
    assert (second.exit_code, result.status, result.log.endswith("]\nhi\n")) == (1, "wrong", True)
    assert result.message in first.stdout
    assert result.secret.failed_case in command
    assert json.loads(second.stdout)["reproduce"] == command.strip()


def test_the_first_failing_call_is_saved_and_the_log_names_each_case():
    source = """print("imported")
def custom_kernel(x):
    if len(x) != 3: print(len(x), end="")
    return x.sin() if len(x) < 5 else x.mul_(2)[:9][8 // (len(x) - 9):]
"""
    Path("a.py").write_text(source)
    command = ("eval", "a.py", "-p", SLOW_SINE, "--mode", "test", "--dump", "out/1", "--json")
    done = kernelcup(*command, *(f"--case=size: {size}" for size in (2, 3, 30, 40)))
    wanted = "imported\n[test size: 2]\n2\n[test size: 30]\n30\n[test size: 40]\n40"
    assert json.loads(done.stdout)["log"] == wanted and "input.pt and output.pt" in done.stderr
    data, output = (torch.load(f"out/1/{name}.pt") for name in ("input", "output"))
    assert len(data) == 30 and torch.equal(output, 2 * data[:9])
    assert "ZeroDivisionError" in kernelcup(*command, "--case", "size: 9").stdout
    assert len(torch.load("out/1/input.pt")) == 9 and not Path("out/1/output.pt").exists()


@pytest.mark.parametrize("flags", [("gone.py",), ("--mode", "fast"), ("--no-such-flag",)])
def test_bad_usage_is_json_too(flags):
    done = kernelcup("eval", *flags, "--json")
    assert done.exit_code == 2 and flags[-1] in json.loads(done.stdout)["error"]


def test_a_file_that_names_no_problem_and_fails_as_eigh_is_told_so():
    Path("a.py").write_text("def custom_kernel(x):\n    return x\n")
    flags = ("eval", "a.py", "--case", "batch: 1; n: 2; cond: 1")
    assert "a.py names no problem, so it ran as eigh" in kernelcup(*flags).stderr
    assert "names no problem" not in kernelcup(*flags, "-p", "eigh").stderr


def test_debug_stops_at_a_breakpoint_in_the_failing_case():
    Path("a.py").write_text("def custom_kernel(x):\n    breakpoint()\n    return x[:3].sin()\n")
    cases = ("--case", "size: 3", "--case", "size: 7")
    done = subprocess.run(
        [sys.executable, shipped.ROOT / "eval.py", "a.py", "-p", SLOW_SINE, *cases, "--debug"],
        input="p f'length {len(x)}'\ncontinue\n",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "'length 7'" in done.stdout, done.stdout + done.stderr


def test_the_command_that_repeats_a_failure_keeps_the_limits():
    Path("a.py").write_text("def custom_kernel(x):\n    return x.sin()\n")
    first = kernelcup("eval", "a.py", "-p", SLOW_SINE, "--max-output", "1e-6", "--timeout", "99")
    (command,) = [line for line in first.stdout.splitlines() if "--case" in line]
    assert "--timeout 99" in command and "--max-log" not in command
    second = kernelcup(*shlex.split(command)[1:])
    assert (second.exit_code, "larger than the limit" in second.stdout) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["eval", "gone.py"], "cannot read gone.py: No such file"),
        (["eval", "-p", "eig"], "unknown problem 'eig': give a folder, or one of eigh"),
        (["eval", "SDPA"], "choose it with -p SDPA"),
        (["submit", "sdpa"], "choose it with -p sdpa"),
        (["eval", "--case", "n 3"], "'key: value; key: value'"),
        (["eval", "--case", "batch: 1, n: 3"], "'key: value; key: value'"),
        (["eval", "--case", "batch: 1, n: 3, cond: 1"], "'key: value; key: value'"),
        (["eval", "--vs", "nobody"], "cusolver"),
        (["eval", "--device", "tpu"], "unknown device 'tpu'"),
        (["eval", "--case", "size: 3"], "whose keys are batch, n"),
        (["eval", "--timeout", "nan"], "timeout_s must be above 0"),
        (["eval", "--max-calls", "1"], "at least 2"),
        (["problems", "."], "task.yml: No such file"),
    ],
)
def test_bad_usage_exits_with_2(arguments, cause):
    done = kernelcup(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


def test_which_file_runs_on_which_problem():
    def chosen(file, flag):
        problem, submission = choose(file, flag)
        return problem.name, submission.folder / submission.name

    local = Path("submission.py").resolve()
    assert chosen(None, None) == ("eigh", shipped.our_entry("eigh"))
    local.write_text("#!POPCORN leaderboard sdpa\n")
    assert chosen(None, None) == chosen(None, "sdpa") == ("sdpa", local)
    assert chosen(None, "eigh") == ("eigh", shipped.our_entry("eigh"))
    assert chosen(local, "eigh") == ("eigh", local)


def test_a_file_that_stands_in_for_the_users_own_is_named(capsys):
    choose(None, None)
    assert f"no ./submission.py, so this is {shipped.our_entry('eigh')}" in capsys.readouterr().err
    Path("submission.py").write_text(f"#!POPCORN leaderboard {SLOW_SINE}\n")
    assert choose(None, SLOW_SINE)[1].path == Path("submission.py").resolve()
    assert capsys.readouterr().err == ""
    choose(None, "sdpa")
    assert f"is for {SLOW_SINE}, so this is {shipped.our_entry('sdpa')}" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["eval", "submit"])
def test_an_unknown_problem_is_traced_to_the_line_that_names_it(command, monkeypatch):
    monkeypatch.setenv("KERNELCUP_HOME", "home")
    Path("a.py").write_text("#!POPCORN leaderboard matmul_v2\n")
    done = kernelcup(command, "a.py")
    assert done.exit_code == 2
    assert "'matmul_v2'" in done.stderr and "#!POPCORN line of a.py" in done.stderr


def test_problems_lists_and_describes():
    listed = json.loads(kernelcup("problems", "--json").stdout)
    assert [problem["name"] for problem in listed] == shipped.problem_names()
    assert "640  512 0 clustered" in kernelcup("problems", "eigh").stdout


def test_help_imports_no_torch():
    code = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "from kernelcup.cli.app import main; main(['--help'])"
    environment = os.environ | {"PYTHONPATH": str(shipped.ROOT)}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=environment)
    assert done.stdout.split()[-1] == b"False"


LINGERS = """
import os, pathlib, subprocess, sys, time
sleeper = [sys.executable, "-c", "import time; time.sleep(120)"]
subprocess.Popen(sleeper, start_new_session=True)

def custom_kernel(x):
    pathlib.Path(__file__).with_name("running").touch()
    time.sleep(120)
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_after_an_interruption(tmp_path, how):
    Path("lingers.py").write_text(LINGERS)
    (temporary := tmp_path / "tmp").mkdir()
    command = psutil.Popen(
        [sys.executable, shipped.ROOT / "eval.py", "lingers.py", "-p", SLOW_SINE],
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("running").exists():
        assert command.poll() is None
        time.sleep(0.05)
    others = command.children()[0].children(recursive=True)
    assert any("time.sleep(120)" in process.cmdline()[-1] for process in others)
    command.send_signal(how)
    assert b"Traceback" not in command.communicate(timeout=60)[1]  # Ends when the judge does.
    assert not any(process.is_running() for process in others)
    assert not list(temporary.glob("kernelcup-*"))


def test_the_table_fits_80_columns_and_keeps_text_as_text(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "NO_COLOR": "1", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)

    def result(name, seconds):
        spec = {"batch": 640, "n": 512, "cond": 0, "case": "lapack_dense_even_spectrum"}
        samples = (seconds * 0.999, seconds, seconds * 1.001)
        gates = {"residual": 0.12, "order": 0.0}
        timing = {"time_s": seconds, "slack_s": 5e-5, "samples_s": samples, "bytes_moved": 10**7}
        case = Case(Kind.BENCHMARK, spec, Status.PASSED, gates=gates, **timing)
        card = Device("card", "sm_90", 132, peak_bytes_per_s=1e12)
        return Result("eigh", Status.PASSED, card, score_s=seconds, cases=(case,), file=name)

    print_report(result("[bold]a\x1b[2J.py", 2e-5), [result("b.py", 1e-4)])
    printed = capsys.readouterr().out
    assert "[bold]a\\x1b[2J.py" in printed and "\x1b" not in printed
    assert max(map(len, printed.splitlines())) <= 80
    (row,) = [line.split() for line in printed.splitlines() if line.startswith("640")]
    assert row[-7:] == ["passed", "12/0", "*20.0", "µs", "0.2%", "50%", "5.00×"]
    assert "5.00× over b.py (100 µs)" in printed

"""`new`, `problems --check` and `eval --watch`."""

import contextlib
import dataclasses
import json
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kernelcup import shipped
from kernelcup.cli.arguments import choose
from kernelcup.judge import check, lock
from kernelcup.problem import load_problem
from tests.tools.support import DOUBLE, cli, start, write, write_double


def test_a_new_problem_passes_its_check_and_nothing_is_overwritten():
    assert cli("new", "--problem", "soft").exit_code == 0
    checked = cli("problems", "soft", "--check", "--json")
    assert checked.exit_code == 0
    assert json.loads(checked.stdout)["cases"][-1]["caught_error"] in (1e-4, 1e-3)
    assert cli("new", "soft").exit_code == 0
    starter = Path("soft/submission.py").read_text()
    assert Path("submission.py").read_text() == f"#!POPCORN leaderboard soft\n{starter}"

    for path in ("submission.py", "soft/task.yml"):
        Path(path).write_text("mine")
    for arguments in (["eigh"], ["--problem", "soft"]):
        ran = cli("new", *arguments)
        assert ran.exit_code == 2 and "already exists" in ran.stderr
    assert Path("submission.py").read_text() == Path("soft/task.yml").read_text() == "mine"


@pytest.mark.parametrize("name", shipped.problem_names())
def test_a_starter_names_its_problem(name):
    assert cli("new", name.upper(), "-o", "a.py").exit_code == 0
    assert Path("a.py").read_text().count(f"#!POPCORN leaderboard {name}\n") == 1


def test_a_starter_names_the_competitions_board_and_is_found_here_too(tmp_path):
    (tmp_path / "problems/set").mkdir(parents=True)
    folder = write_double(tmp_path / "problems/set")
    listed = "problems: [{directory: set/double, name: double_v2}]"
    write(tmp_path / "problems", {"a.yaml": "[not: a competition", "set.yaml": listed})
    assert cli("new", folder).exit_code == 0
    for flag in (None, str(folder)):
        problem, submission = choose(None, flag)
        assert (problem.folder, submission.folder) == (folder, tmp_path)
    assert submission.directive("leaderboard") == "double_v2"


@pytest.mark.parametrize("arguments", [[], ["eigh", "--problem", "x"], ["--problem", "Eigh"]])
def test_new_refuses_what_is_unclear(tmp_path, arguments):
    assert cli("new", *arguments).exit_code == 2
    assert not list(tmp_path.iterdir())


EXACT = "torch.equal(output, 2 * data)"


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        (EXACT, EXACT, []),
        ("return 2 * data", "return data", ["reference"]),
        ("manual_seed(seed)", "manual_seed(0)", ["seeds", "stale"]),
        (EXACT, "True", ["zeros", "stale", "nan", "perturbed"]),
        (EXACT, "torch.allclose(output, 2 * data, rtol=0.2)", ["perturbed"]),
        (EXACT, "not ((output - 2 * data).abs() > 1e-3).any()", ["nan"]),
    ],
)
def test_the_check_names_each_weakness(tmp_path, old, new, failing):
    folder = write_double(tmp_path, DOUBLE.replace(old, new) + "    print('noise')")
    ran = cli("problems", folder, "--check", "--json")
    checks = json.loads(ran.stdout)["cases"][-1]["checks"]
    assert [name for name, held in checks.items() if not held] == failing
    assert ran.exit_code == cli("problems", folder, "--check").exit_code == bool(failing)


def test_the_check_takes_an_output_that_autograd_tracks(tmp_path):
    tracked = DOUBLE.replace("return 2 * data", "return 2 * data.requires_grad_()")
    assert cli("problems", write_double(tmp_path, tracked), "--check").exit_code == 0


def test_the_check_finds_an_output_that_is_never_read(tmp_path):
    reference = DOUBLE.replace("return 2 * data", "return 2 * data, data.argmax()")
    ran = cli(
        "problems", write_double(tmp_path, reference.replace("(output,", "(output[0],")), "--check"
    )
    assert ran.exit_code == 1 and "in integers by 1, passes" in ran.stdout


def test_a_check_waits_for_a_timed_run_on_its_gpu(tmp_path, monkeypatch, double):
    gpu = dataclasses.replace(check.describe_chosen("cpu"), type="cuda")
    monkeypatch.setattr(check, "describe_chosen", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="1"))
    monkeypatch.setattr(lock, "LOCK_FOLDER", tmp_path)
    heard = []
    with contextlib.ExitStack() as timed_run:
        timed_run.enter_context(lock.turn_on(gpu, "a.py on eigh", heard.append, alone=True))

        def give_way(progress):
            heard.append(progress)
            timed_run.close()

        assert all(case.passed for case in check.check_problem(load_problem(double), "", give_way))
    assert heard[0].notice
    assert "a.py on eigh" in heard[0].text
    assert "a check of double" in (tmp_path / "kernelcup-gpu-1.lock").read_text()


@pytest.mark.parametrize("saved", ["factor.py", "common/staged.py"])
def test_watch_runs_again_when_a_neighbour_or_a_staged_file_is_saved(tmp_path, double, saved):
    kernel = "import factor\ndef custom_kernel(data): return factor.K * data"
    write(tmp_path, {"k.py": kernel, saved: "K = 30"})
    if saved != "factor.py":
        with (double / "task.yml").open("a") as task:
            task.write(f"files: [{{name: reference.py}}, {{name: factor.py, source: ../{saved}}}]")
    command = ("eval", "k.py", "-p", double, "--mode", "test", "--watch", "--json")
    with start(*command, stdout=subprocess.PIPE) as watching:
        try:
            assert json.loads(watching.stdout.readline())["status"] == "wrong"
            Path(saved).write_text("K = 2")
            assert json.loads(watching.stdout.readline())["status"] == "passed"
        finally:
            watching.send_signal(signal.SIGTERM)


def test_a_link_stands_for_its_target_under_its_own_name(tmp_path, double):
    kernel = "import factor\ndef custom_kernel(data): return factor.K * data"
    decoy = "def custom_kernel(data): return data"
    files = {"v3.py": kernel, "v3.cu": "", "factor.py": "K = 2", "submission.py": decoy}
    write(tmp_path / "variants", files)
    Path("submission.py").symlink_to("variants/v3.py")
    for command in ("eval", "profile"):
        found = json.loads(cli(command, "-p", double, "--budget", 0, "--json").stdout)
        assert (found["file"], found["status"]) == ("submission.py", "passed")
    packed = json.loads(cli("bundle", "-p", double, "--json").stdout)
    assert packed["files"] == ["submission.py", "factor.py", "v3.cu"]


@pytest.mark.parametrize(("flag", "calls"), [("--min-calls", 210), ("--max-calls", 3)])
def test_a_bound_on_the_calls_overrules_the_others_default(tmp_path, double, flag, calls):
    write(tmp_path, {"k.py": "def custom_kernel(data): return 2 * data"})
    ran = cli("eval", "k.py", "-p", double, "--budget", 0, flag, calls, "--json")
    assert len(json.loads(ran.stdout)["cases"][-1]["samples_s"]) == calls


def test_the_check_names_the_line_at_which_the_reference_raises(tmp_path):
    folder = write_double(tmp_path, DOUBLE.replace("return 2 * data", "return 1 / 0"))
    assert "by zero (reference.py, line 7)" in cli("problems", folder, "--check").stdout

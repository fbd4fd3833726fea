"""What the README and the docs show must work.

Every `kernelcup` and `make` line is parsed by the real command. The manuals of submissions and
problems are also run here, and that of the leaderboard in tests/board/test_manual.py.
"""

import contextlib
import json
import re
import shlex
import sys

import pytest
import typer

from kernelcup.cli.app import app
from tests.board.support import ROOT, cli, environment, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = ("--device", "cpu", "--budget", "0")


def blocks(page, languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [body for language, body in fenced if language in languages.split()]


def shown(program, pages=PAGES):
    text = "".join(body for page in pages for body in blocks(page, "sh bash console"))
    lines = re.findall(rf"^(?:\$ )?{program} (.+)$", text.replace("\\\n", ""), re.M)
    return [shlex.split(re.split(r" [|>&;]", line)[0], comments=True) for line in lines]


@pytest.mark.parametrize("words", shown("kernelcup"), ids=" ".join)
def test_a_kernelcup_line_parses(words):
    command = typer.main.get_command(app)
    while words and hasattr(command, "get_command") and not words[0].startswith("-"):
        command, words = command.get_command(None, words[0]), words[1:]
        assert command
    # An unknown flag, a bad value or a missing argument raises; --help and --version exit.
    with contextlib.suppress(typer.Exit), pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELCUP_BROKER", "redis://parsed-only")
        command.make_context("kernelcup", list(words))


@pytest.mark.parametrize("words", shown("make"), ids=" ".join)
def test_a_make_line_names_a_target_and_its_variables(words):
    makefile = (ROOT / "Makefile").read_text()
    for word in words:
        name, is_variable, _ = word.partition("=")
        assert (f"$({name})" if is_variable else f"\n{name}:") in makefile


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manual_of_submissions_runs(tmp_path, monkeypatch):
    page = ROOT / "docs" / "submissions.md"
    starter, *_, from_python = blocks(page, "python")
    monkeypatch.chdir(tmp_path)
    for name in ("mine.py", "submission.py"):
        (tmp_path / name).write_text(starter)
    for words in shown("kernelcup", [page]):
        assert cli(*words, *QUICK).exit_code == 0, words
    only_cpu = environment(tmp_path) | {"CUDA_VISIBLE_DEVICES": ""}
    assert run([sys.executable, "-c", from_python], env=only_cpu).stdout.startswith("passed")


def test_the_example_problem_judges(tmp_path):
    page = ROOT / "docs" / "problems.md"
    (tmp_path / "task.yml").write_text(blocks(page, "yaml")[0])
    (tmp_path / "reference.py").write_text(blocks(page, "python")[0])
    (tmp_path / "submission.py").write_text(
        "def custom_kernel(data):\n    return data[0] + data[1]"
    )
    outcome = cli("eval", tmp_path / "submission.py", "-p", tmp_path, "--json", *QUICK)
    assert json.loads(outcome.stdout)["score_s"] > 0


@pytest.mark.parametrize("name", ["moe_align", "mxfp8", "sdpa"])
def test_a_kernels_first_example_runs(name):
    exec(blocks(ROOT / "docs" / f"{name}.md", "python")[0], {})

"""What the README and the docs show must work.

A page's `sh` lines are typed into a real shell, in order. One that cannot run here says why, as in
`# needs a GPU`, and is only parsed.
"""

import contextlib
import re
import shutil

import pytest
import typer

from kernelcup.cli.app import app
from tests.board.support import ROOT
from tests.release.pages import FENCE, PAGES, Line, blocks, lines
from tests.release.terminal import Terminal
from tests.server.support import Redis

RUN_ELSEWHERE = {
    "make test": "this suite",
    "kernelcup eval": "tests/judge/test_command_line.py",
    "pip install '.[server]'": "tests/release/test_wheel.py",
}
UNRUN = [line for page in PAGES for line in lines(page) if line.needs]
LAUNCH = (
    "def launch(data, block, warps):\n    import torch\n    return torch.linalg.eigh(data)[::-1]"
)


def files_for(page):
    """What the page tells its reader to write, or takes them to have."""
    starter = blocks("submissions.md", "python")[0]
    match page:
        case "README.md":
            return {}
        case "submissions.md":
            return {"mine.py": starter, "judge_it.py": blocks(page, "python")[-1]}
        case "problems.md":
            names = ("vectoradd/task.yml", "vectoradd/reference.py", "vectoradd/submission.py")
            return dict(zip(names, blocks(page, "yaml") + blocks(page, "python"), strict=True))
        case "hosting.md":
            return {"cup.yml": blocks(page, "yaml")[0], "class.csv": blocks(page, "csv")[0]}
        case "tools.md":
            return {"tiled.py": blocks(page, "python")[0] + LAUNCH}
        case "automation.md":
            return {"mine.py": starter, "judge_it.py": blocks(page, "python")[0]}
        case "batch.md":
            return {"entries/eigh.py": starter}
        case "gpumode.md":
            staged = {path.name: path.read_text() for path in ROOT.glob("problems/eigh/*.py")}
            return staged | {"cases.txt": "batch: 2; n: 8; cond: 1; seed: 1\n"}
    checkouts = ("base/bench/entry.py", "head/bench/entry.py")
    return dict.fromkeys(("mine.py", "v1.py", "v2.py", *checkouts), starter)


@pytest.fixture
def terminal(tmp_path, page):
    opened = Terminal(tmp_path)
    with contextlib.ExitStack() as stack:
        for name, text in files_for(page).items():
            (opened.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (opened.folder / name).write_text(text)
        if page == "hosting.md":
            if not shutil.which("redis-server"):
                pytest.skip("needs redis-server: `apt-get install redis-server`")
            broker = stack.enter_context(contextlib.closing(Redis(tmp_path)))
            opened.stand_ins[r"rediss://\S+"] = broker.url
        yield stack.enter_context(opened)


@pytest.mark.parametrize("page", [page for page in PAGES if lines(page)])
def test_a_pages_commands_run_and_write_what_they_name(page, terminal):
    for line in lines(page):
        if line.needs or line.command in RUN_ELSEWHERE:
            continue
        if "--competition" in line.words:
            terminal.close()  # One store has one server at a time.
        terminal.type(line)
        for written in re.findall(r"(?:-o|--plot|--trace|--export|3>) ?(\S+)", line.command):
            assert (terminal.folder / written).stat().st_size


@pytest.mark.parametrize(
    ("page", "printed"), [("submissions.md", "passed"), ("automation.md", "error .*\npassed")]
)
def test_the_judge_runs_from_python_as_shown(page, printed, terminal):
    assert re.match(printed, terminal.type(Line("python judge_it.py", "")), re.S)


@pytest.mark.parametrize(
    ("name", "expression", "promised"),
    [
        ("eigh", "L.shape, Q.shape", ((8, 100), (8, 100, 100))),
        ("migrating", "eigenvalues.shape", (8, 64)),
        ("sdpa", "out.shape", (2, 1, 32, 128)),
        ("mxfp8", "out.shape, str(out.dtype)", ((16, 6144), "torch.bfloat16")),
        ("moe_align", "expert_ids.tolist(), int(num_tokens_post_padded)", ([0, 2, 2, -1, -1], 6)),
    ],
)
def test_a_kernels_examples_run(name, expression, promised):
    exec("".join(blocks(f"{name}.md", "python")), names := {})
    assert eval(expression, names) == promised


def test_the_example_kernel_launches(tmp_path, kernel_device):
    (tmp_path / "scale.cu").write_text(blocks("kernels.md", "cuda")[0])
    names = {"__file__": str(tmp_path / "scale.py"), "device": kernel_device}
    exec(blocks("kernels.md", "python")[0], names)
    assert names["x"].tolist() == [0.5] * 1000


@pytest.mark.parametrize("line", UNRUN, ids=lambda line: line.command)
def test_a_line_that_cannot_run_here_parses(line):
    program, *words = line.words
    if program == "make":
        makefile = (ROOT / "Makefile").read_text()
        for name, is_variable, _ in (word.partition("=") for word in words):
            assert (f"$({name})" if is_variable else f"\n{name}:") in makefile
    elif program == "kernelcup":
        command = typer.main.get_command(app)
        while hasattr(command, "get_command"):
            command = command.get_command(None, words.pop(0))
        command.make_context("kernelcup", words)  # An unknown flag or a bad value raises.
    else:
        assert re.match("a GPU|the network|popcorn-cli", line.needs)


@pytest.mark.parametrize("page", PAGES)
def test_no_command_stands_outside_an_sh_block(page):
    prose = FENCE.sub("", PAGES[page].read_text())
    assert re.findall(r"^    (?:\$ |make |kernelcup |python ).*", prose, re.M) == []
    assert blocks(page, "bash") + blocks(page, "console") == []


@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_benchmarks_exist(page):
    text, folder = PAGES[page].read_text(), PAGES[page].parent
    for target, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        path = folder / (target or page)
        assert path.exists(), target
        if heading:
            headings = re.findall(r"^#+ (.+)", path.read_text().lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    for name in re.findall(r"(?:-m benchmarks\.|benchmarks/)(\w+)", text):
        assert list((ROOT / "benchmarks").glob(f"{name}*")), name

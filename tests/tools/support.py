import os
import subprocess
import sys
import textwrap

from typer.testing import CliRunner

from kernelcup import shipped
from kernelcup.cli.app import app

KERNELCUP = (sys.executable, "-m", "kernelcup")

DOUBLE = """
    import torch

    def generate_input(n, seed):
        return torch.randn(n, generator=torch.Generator().manual_seed(seed))

    def ref_kernel(data):
        return 2 * data

    def check_implementation(data, output):
        return torch.equal(output, 2 * data), "not doubled"
"""

# Only `best` is right and does not sleep. The first call of `gate` waits for a file.
TUNABLE = """
    import os
    import time
    from pathlib import Path

    from kernelcup.tuning import Space

    TUNED = {{}}  # kept
    space = Space("way", TUNED, way={ways})

    def custom_kernel(data):
        way = space.choose(len(data)).way
        assert Space("later", TUNED, size=[1, 2]).choose().size == 1
        if {logged}:
            with open(Path(__file__).with_name("calls"), "a") as calls:
                print(way, file=calls)
        while way == "gate" and not Path(__file__).with_name("open").exists():
            time.sleep(0.01)
        if way == "crash":
            os.abort()
        if way == "raise":
            raise RuntimeError("out of registers")
        if way in ("slow", "gate"):
            time.sleep(0.2)
        return 3 * data if way == "wrong" else 2 * data
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


def write_double(folder, reference=DOUBLE):
    task = "tests: [{n: 3}]\nbenchmarks: [{n: 8}]\n"
    return write(folder / "double", {"task.yml": task, "reference.py": reference})


def tunable(folder, *ways, logged=False):
    return write(folder, {"k.py": TUNABLE.format(ways=list(ways), logged=logged)}) / "k.py"


def cli(*arguments):
    """Runs a command in this process, which has imported torch already."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def environment(**more):
    return os.environ | {"PYTHONPATH": str(shipped.ROOT)} | more


def start(*arguments, **options):
    return subprocess.Popen([*KERNELCUP, *map(str, arguments)], env=environment(), **options)

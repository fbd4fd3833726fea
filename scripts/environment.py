"""Prints the path of a Python that has kernelcup's dependencies and the extras named as arguments.

That is this Python if it has them, as on a GPU box with no network. Otherwise it is .venv's, which
is built or topped up first.
"""

import importlib.metadata
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV_PYTHON = ROOT / ".venv" / "bin" / "python"
CPU_TORCH = "torch==2.13.0"


def has_everything(extras: list[str]) -> bool:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"]
    for extra in extras:
        wanted += project["optional-dependencies"][extra]
    try:
        for requirement in wanted:
            importlib.metadata.distribution(re.split(r"[^\w.-]", requirement)[0])
    except importlib.metadata.PackageNotFoundError:
        return False
    return True


def build_venv(extras: list[str]) -> None:
    print("Installing kernelcup's dependencies in .venv", file=sys.stderr)
    if not VENV_PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", ROOT / ".venv"], check=True)
    install = [str(VENV_PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    install += [] if shutil.which("nvidia-smi") else [CPU_TORCH]
    install += ["--editable", f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)]
    if subprocess.run(install, stdout=sys.stderr).returncode:
        sys.exit("pip could not install the dependencies; its reasons are above")


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--check"]:
        sys.exit(not has_everything(arguments[1:]))
    if has_everything(arguments):
        print(sys.executable)
        return
    check = [str(VENV_PYTHON), __file__, "--check", *arguments]
    if not VENV_PYTHON.exists() or subprocess.run(check).returncode:
        build_venv(arguments)
    print(VENV_PYTHON)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Prints the path of a Python that has kernelcup's dependencies and the extras named as arguments.

That is this Python if it has them and a torch that can use the GPU, as on a box with no network.
Otherwise it is .venv's, which is built or topped up first.
"""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036 (make runs this with whichever Python it finds)
    sys.exit("kernelcup needs Python 3.11 or later; name one, as in `make eval PYTHON=python3.12`")

import tomllib

ROOT = Path(__file__).resolve().parents[1]
VENV_PYTHON = ROOT / ".venv" / "bin" / "python"
CPU_TORCH = "torch==2.13.0"

sys.path.insert(0, str(ROOT))
from kernelcup import torch_builds  # noqa: E402


def has_everything(extras: list[str]) -> bool:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"]
    for extra in extras:
        wanted += project["optional-dependencies"][extra]
    return all(map(is_installed, wanted)) and torch_suits()


def torch_suits() -> bool:
    """True also where no build would do better: `kernelcup doctor` then says why."""
    if not (build := torch_builds.installed()):
        return False
    driver = torch_builds.driver_cuda()
    return not driver or build.runs_on(driver) or not torch_index()


def torch_index() -> str | None:
    """The wheel index for this machine's first NVIDIA card, if it has one."""
    if not (driver := torch_builds.driver_cuda()):
        return None
    query = "nvidia-smi --query-gpu=compute_cap --format=csv,noheader"
    card = re.match(r"\d+\.\d+", subprocess.getoutput(query))
    return torch_builds.for_nvidia(driver, torch_builds.parse(card[0])) if card else None


def is_installed(requirement: str) -> bool:
    """Minds a `>=`. This runs before anything is installed, so it cannot use `packaging`."""
    try:
        version = importlib.metadata.version(re.split(r"[^\w.-]", requirement)[0])
    except importlib.metadata.PackageNotFoundError:
        return False
    return numbers(version) >= numbers(requirement.partition(">=")[2])


def numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def create_venv() -> None:
    # Debian's Python without python3-venv leaves a .venv that has no pip.
    create = [sys.executable, "-m", "venv", str(ROOT / ".venv")]
    is_whole = VENV_PYTHON.exists() and VENV_PYTHON.with_name("pip").exists()
    if not is_whole and subprocess.run(create, stdout=sys.stderr).returncode:
        sys.exit("Python could not create .venv; its reasons are above")


def build_venv(extras: list[str]) -> None:
    print("Installing kernelcup's dependencies in .venv", file=sys.stderr)
    create_venv()
    wanted = ["--editable", f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)]
    if not (index := torch_index()):
        wanted += [] if shutil.which("nvidia-smi") else [CPU_TORCH]
    elif not venv_has("--torch"):
        print(f"Installing torch for {index}, which suits this machine's GPU", file=sys.stderr)
        pip("uninstall", "--yes", "torch")
        pip("install", *torch_builds.pip_arguments(index))
    pip("install", *wanted)


def pip(*arguments: str) -> None:
    command = [str(VENV_PYTHON), "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit("pip could not install the dependencies; its reasons are above")


def venv_has(*question: str) -> bool:
    command = [str(VENV_PYTHON), __file__, *question]
    return VENV_PYTHON.exists() and not subprocess.run(command).returncode


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--check"]:
        sys.exit(not has_everything(arguments[1:]))
    if arguments == ["--torch"]:
        sys.exit(not torch_suits())
    if has_everything(arguments):
        print(sys.executable)
        return
    if not venv_has("--check", *arguments):
        build_venv(arguments)
    print(VENV_PYTHON)


if __name__ == "__main__":
    main(sys.argv[1:])

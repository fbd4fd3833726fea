"""Other suites' problems and entries, read as they are.

`kernelbench` and `execbench` each translate a format into a task.yml and files to stage, without
torch. The staged reference.py hands over to the modules beside them, which run in the judge and in
the runner.
"""

from pathlib import Path

from kernelcup.errors import UsageError
from kernelcup.suites import execbench, kernelbench
from kernelcup.suites.translation import Translation


def translate(path: Path) -> Translation | None:
    """None for a folder in our own format. Raises `UsageError` for a broken problem."""
    if path.is_dir():
        if (path / "task.yml").exists() or not (path / "definition.json").is_file():
            return None
        path = path / "definition.json"
    loader = {".py": kernelbench.translate, ".json": execbench.translate}.get(path.suffix.lower())
    if not loader:
        raise UsageError("a problem is a folder, a KernelBench .py file, or a .json definition")
    return loader(path)

"""Gives each runner a folder of its own, with the problem's files and the submission."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelcup import shipped
from kernelcup.errors import UsageError
from kernelcup.judge.redaction import without_solution
from kernelcup.problem import Problem, is_safe_name
from kernelcup.submission import Submission

_OWN_FOLDER = ".entry"


@dataclass(frozen=True)
class Stage:
    submission: Submission
    folder: Path
    path: Path
    """The file to import: the original where it may be, so that it finds its neighbours."""
    snapshot: Path | None

    def library_files(self, modules: Sequence[object]) -> tuple[str, ...]:
        """Those of these modules that are the library's, and the sources that lie beside them."""
        if not modules:
            return ()
        root = self.snapshot / "kernels" if self.snapshot else shipped.LIBRARY
        files = [path.relative_to(root) for path in root.rglob("*") if path.is_file()]
        used = [file for file in files if str(file) in modules]
        folders = {file.parent for file in used}
        packages = {file.parent for file in files if file.suffix == ".py"}
        for file in files:
            owner = next((folder for folder in file.parents if folder in packages), None)
            if owner in folders and file.suffix not in (".py", ".pyc"):
                used.append(file)
        return tuple(sorted(map(str, used)))

    def shorten(self, text: str) -> str:
        """Calls files in a message what their author calls them."""
        text = text.replace(str(self.path), self.submission.name)
        return text.replace(f"{self.folder / _OWN_FOLDER}/", "").replace(f"{self.folder}/", "")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        if not is_safe_name(name):
            raise UsageError(f"the file name {name!r} would land outside the staging folder")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def stage(folder: Path, problem: Problem, submission: Submission, sandboxed: bool) -> Stage:
    name = "submission.cu" if submission.is_cuda else "submission.py"
    files = without_solution(problem.files) if problem.allow_reference is False else problem.files
    # Python and the dynamic loader may search the runner's working folder before the entry is
    # imported, while the runner is still trusted, so no file that the entry names lies there.
    home = folder / _OWN_FOLDER if submission.files else folder
    write_files(folder, files)
    write_files(home, {**submission.files, name: submission.source.encode()})
    snapshot = None
    if submission.library is not None:
        snapshot = folder / ".library"
        write_files(snapshot / "kernels", {"__init__.py": b"", **submission.library})
    original = None if sandboxed or submission.files else _unchanged_original(submission)
    return Stage(submission, folder, original or home / name, snapshot)


def _unchanged_original(submission: Submission) -> Path | None:
    if (path := submission.path) is None or (path.suffix.lower() == ".cu") != submission.is_cuda:
        return None
    return path if path.is_file() and Submission.read(path).source == submission.source else None

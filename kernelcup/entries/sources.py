"""The files that a submission uses, found by reading its imports and never by running it."""

import ast
import os
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from kernelcup import shipped
from kernelcup.errors import UsageError
from kernelcup.problem import Problem, is_safe_name
from kernelcup.submission import Submission

PACKAGE = "kernelcup"
USUAL_MODULES = ("task", "reference", "utils")
"""What a problem that is not on this machine is taken to stage."""
NATIVE = (".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc", ".c", ".ptx", ".inc")
_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@dataclass
class Sources:
    """Files by their path under the folder that they are imported from."""

    neighbours: dict[str, Path] = field(default_factory=dict)
    library: dict[str, Path] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)
    """What else it imports, other than the standard library and the problem's modules."""

    @property
    def files(self) -> dict[str, Path]:
        return dict(sorted((self.neighbours | self.library).items()))


def staged_modules(problem: Problem) -> set[str]:
    return {Path(name).parts[0].removesuffix(".py") for name in problem.files}


def find_sources(submission: Submission, provided: Collection[str], strict: bool = True) -> Sources:
    """`provided` names the modules that the problem stages, which win over neighbours.

    Unless `strict`, a module that is not valid Python is left for the run to complain of.
    """
    finder = _Finder(submission, provided, strict)
    if not submission.is_cuda:
        finder.follow(submission.source, finder.home, "", submission.link_target or submission.name)
    elif home := submission.folder:
        finder.follow_includes(submission.source.encode(), home, home)
    return finder.found


def parse(source: str | bytes, name: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError as error:
        place = f"{name}, line {error.lineno}" if error.lineno else name
        raise UsageError(f"{place}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{name} cannot be read as Python: {error}") from None


class _Finder:
    def __init__(self, submission: Submission, provided: Collection[str], strict: bool) -> None:
        self.found = Sources()
        self.home = submission.folder
        self._provided, self._strict = provided, strict
        self._lazy_exports: dict[str, dict[str, str]] = {}

    def follow(self, source: str | bytes, root: Path | None, package: str, name: str) -> None:
        """`name` is the module's file under `root`, and `package` the one that it belongs to."""
        try:
            tree = parse(source, name)
        except UsageError:
            if self._strict:
                raise
            return
        lazy = self._note_lazy_exports(tree, package) if name.endswith("__init__.py") else []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._import(alias.name, None)
            elif isinstance(node, ast.ImportFrom) and node not in lazy:
                self._import(_absolute(node, package), [alias.name for alias in node.names])
        if root:
            for path in _data_files(tree, root / name, in_package=bool(package)):
                self._add_data(root, path)

    def _note_lazy_exports(self, tree: ast.Module, package: str) -> list[ast.ImportFrom]:
        """A package that imports on first use lists what it has under `if TYPE_CHECKING`."""
        nodes = [
            node
            for block in tree.body
            if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING")
            for node in block.body
            if isinstance(node, ast.ImportFrom)
        ]
        self._lazy_exports[package] = {
            alias.asname or alias.name: _absolute(node, package)
            for node in nodes
            for alias in node.names
        }
        return nodes

    def _import(self, module: str, names: list[str] | None) -> None:
        parts = module.split(".")
        if parts[0] in {*self._provided, *sys.stdlib_module_names, ""}:
            return
        root = shipped.LIBRARY.parents[1] if parts[0] == PACKAGE else self.home
        if root is None or not _exists(root, parts[:1]) or _is_installed_instead(root, parts[0]):
            self.found.packages.add(parts[0])
            return
        for depth in range(1, len(parts) + 1):
            self._add_module(root, parts[:depth])
        exports = self._lazy_exports.get(module, {})
        for name in list(exports) if names is None or names == ["*"] else names:
            if _exists(root, [*parts, name]):
                self._import(f"{module}.{name}", None)
            elif name in exports:
                self._import(exports[name], [name])

    def _add_module(self, root: Path, parts: list[str]) -> None:
        stem = "/".join(parts)
        for name, package in ((f"{stem}/__init__.py", parts), (f"{stem}.py", parts[:-1])):
            if (root / name).is_file():
                if self._add(root, name):
                    self.follow((root / name).read_bytes(), root, ".".join(package), name)
                return

    def _add_data(self, root: Path, path: Path) -> None:
        name = os.path.relpath(path, root)
        if is_safe_name(name) and self._add(root, name) and path.suffix in NATIVE:
            self.follow_includes(path.read_bytes(), root, path.parent)

    def follow_includes(self, source: bytes, root: Path, folder: Path) -> None:
        for included in map(os.fsdecode, _INCLUDE.findall(source)):
            places = (folder / included, root / included)
            if path := next(filter(os.path.isfile, places), None):
                self._add_data(root, path)

    def _add(self, root: Path, name: str) -> bool:
        files = self.found.library if name.startswith(f"{PACKAGE}/") else self.found.neighbours
        is_new = name not in files
        files[name] = root / name
        return is_new


def _absolute(node: ast.ImportFrom, package: str) -> str:
    parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
    return ".".join(filter(None, [*parents, node.module]))


def _exists(root: Path, parts: list[str]) -> bool:
    path = root.joinpath(*parts)
    return path.with_name(f"{path.name}.py").is_file() or any(path.glob("*.py"))


def _is_installed_instead(root: Path, name: str) -> bool:
    """A variant called triton.py is not what `import triton` beside it means."""
    if not (root / f"{name}.py").is_file():
        return False
    found = PathFinder.find_spec(name, [path for path in sys.path if path.endswith("-packages")])
    return bool(found and found.origin and found.submodule_search_locations)


def _data_files(tree: ast.Module, module: Path, *, in_package: bool) -> Iterator[Path]:
    """Files that a string in the module names, and the native sources that belong to it.

    A package owns every source in its folder. A lone file may lie among anything, so it owns only
    those of its own name.
    """
    folder = module.parent
    words = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    for word in words:
        if isinstance(word, str) and re.fullmatch(r"\w[\w./ -]{0,200}", word):
            if (folder / word).is_file() and not word.endswith(".py"):
                yield folder / word
            elif (folder / word).is_dir() and not any((folder / word).glob("*.py")):
                yield from (path for path in (folder / word).rglob("*") if path.suffix in NATIVE)
    for path in folder.iterdir():
        if path.suffix in NATIVE and (in_package or {path.stem} & {module.stem, *words}):
            yield path

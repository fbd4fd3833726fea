"""A problem's files without its solution, for entries that may not import that.

The runner must still rebuild an input, which may hold classes and functions of reference.py. So
that file is cut down to `generate_input` and what it uses.
"""

import ast
import builtins
import symtable
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelcup import imports

_SOLUTION = {"ref_kernel", "check_implementation"}
_REFUSAL = """
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    raise ImportError(
        f"reference.{name} is not available: this problem keeps its reference solution from "
        "entries (allow_reference in task.yml)"
    )
"""


@dataclass(frozen=True)
class _Statement:
    source: str
    defines: set[str]
    uses: set[str]


def without_solution(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Modules that only the part that was cut imports are left out too."""
    reference_imports = imports.imported_files(["reference.py"], files.get)
    roots = [name for name in files if name not in reference_imports]
    roots += ["task.py", "utils.py", "reference.py"]
    wanted = {"generate_input"} | {
        alias.name
        for node in ast.walk(imports.parse(files.get("task.py", b"")))
        if isinstance(node, ast.ImportFrom) and node.module == "reference"
        for alias in node.names
    }
    cut = {**files, "reference.py": _cut(files["reference.py"], wanted).encode()}
    modules = imports.imported_files((name for name in roots if name.endswith(".py")), cut.get)
    return {name: cut[name] for name in cut if name in modules or not name.endswith(".py")}


def _cut(source: bytes, wanted: set[str]) -> str:
    try:
        statements = list(_statements(imports.parse(source)))
    except SyntaxError:  # The judge's own import will say where.
        statements = []
    known = set(dir(builtins)).union(*(each.defines for each in statements))
    kept: list[_Statement] = []
    while True:
        wanted = wanted.union(["__future__"], *(each.uses for each in kept)) - _SOLUTION
        wanted |= {"*"} if wanted - known - {"__future__", "__file__"} else set()
        needed = [each for each in statements if each.defines & wanted]
        if needed == kept:
            return "\n".join(each.source for each in kept) + _REFUSAL
        kept = needed


def _statements(module: ast.Module) -> Iterator[_Statement]:
    for node in module.body:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            yield _Statement(ast.unparse(node), {"__future__"}, set())
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in list(node.names):
                node.names = [alias]
                name = alias.asname or alias.name.partition(".")[0]
                yield _Statement(ast.unparse(node), {name}, set())
        else:
            table = symtable.symtable(source := ast.unparse(node), "reference.py", "exec")
            defines = {s.get_name() for s in table.get_symbols() if s.is_local()}
            # `TABLE[key] = value` and `sys.path.append(x)` belong to the name that they start with.
            first = source.replace("[", ".").partition(".")[0]
            yield _Statement(source, defines or {first}, set(_globals(table)))


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for child in table.get_children():
        yield from _globals(child)

"""A KernelBench problem: one file with `Model`, `get_inputs`, `get_init_inputs` and constants."""

import ast
from collections import Counter
from pathlib import Path

from kernelcup import imports
from kernelcup.errors import UsageError
from kernelcup.spec import Spec
from kernelcup.suites.translation import Translation, staged_code, task_for

MODEL_FILE = "kernelbench_problem.py"


def translate(path: Path) -> Translation:
    module = imports.parse(source := imports.read_file(path))
    defined = {n.name: n for n in module.body if isinstance(n, ast.ClassDef | ast.FunctionDef)}
    if not {"Model", "get_inputs", "get_init_inputs"} <= defined.keys():
        raise UsageError(
            "a problem in one file is KernelBench's: valid Python that defines Model, get_inputs "
            "and get_init_inputs"
        )
    description = (
        f"{ast.get_docstring(defined['Model']) or path.stem}\n\n"
        "Define `ModelNew`, with the constructor and the `forward` of `Model`:\n\n"
        f"```python\n{ast.unparse(module)}\n```"
    )
    files = staged_code("kernelbench_task") | {MODEL_FILE: source}
    return Translation(path.stem, path, task_for(description, [_sizes(module)]), files)


def _sizes(module: ast.Module) -> Spec:
    """The constants that are set once, to a whole number. They name the case in tables."""
    statements = [n for n in module.body if not isinstance(n, ast.ClassDef | ast.FunctionDef)]
    times = Counter(
        node.id
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    sizes: Spec = {}
    for statement in statements:
        if isinstance(statement, ast.Assign) and (size := _whole(statement.value)) is not None:
            names = [each.id for each in statement.targets if isinstance(each, ast.Name)]
            sizes |= {name: size for name in names if times[name] == 1}
    return {name: size for name, size in sizes.items() if name not in ("seed", "stress")}


def _whole(node: ast.expr) -> int | None:
    """A number, or a product such as `2048 * 2`."""
    match node:
        case ast.Constant(int(size)):
            return size
        case ast.BinOp(left, ast.Mult(), ast.Constant(int(factor))) if first := _whole(left):
            return first * factor
    return None

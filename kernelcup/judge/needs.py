"""What a problem needs and this machine or this judge cannot give, found without running it."""

import ast
import importlib.util
import sys
from pathlib import PurePosixPath

from kernelcup import imports
from kernelcup.errors import ProblemError
from kernelcup.problem import Problem
from kernelcup.result import Device

_FIRST_WITH_FP4 = 100


def refuse_unmet(problem: Problem, device: Device) -> None:
    if reason := unmet_need(problem, device):
        raise ProblemError(f"{problem.name} cannot run here: it needs {reason}")


def unmet_need(problem: Problem, device: Device) -> str | None:
    if problem.config.get("multi_gpu"):
        return "several GPUs, and the judge gives each run one"
    if not (tree := imports.parse(problem.files["reference.py"])).body:
        return None
    if package := _missing_package(problem, tree):
        return f"the package {package}, which is not installed"
    nodes = list(ast.walk(tree))
    script = problem.own_eval
    if script and not _may_define(nodes, "generate_input"):
        return f"its own eval script, {script}: reference.py defines no generate_input"
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    has_fp4 = device.arch.startswith("sm_") and int(device.arch[3:]) >= _FIRST_WITH_FP4
    if {"_scaled_mm", "float4_e2m1fn_x2"} <= attributes and not has_fp4:
        return f"another architecture: FP4 products take sm_100 or later, not {device.arch}"
    words = {node.value for node in nodes if isinstance(node, ast.Constant)}
    if script and device.type == "cpu" and "cuda" in words and "is_available" not in attributes:
        return 'a GPU: it makes its inputs on "cuda"'
    return None


def _missing_package(problem: Problem, tree: ast.Module) -> str | None:
    """Only imports at the top level count: one inside `try` or a function may be optional."""
    staged = {PurePosixPath(name).parts[0].removesuffix(".py") for name in problem.files}
    imported: list[str] = []
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            imported += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            imported.append(statement.module)
    for package in (name.partition(".")[0] for name in imported):
        if not (package in staged or package in sys.modules or importlib.util.find_spec(package)):
            return package
    return None


def _may_define(nodes: list[ast.AST], name: str) -> bool:
    return any(
        (isinstance(node, ast.FunctionDef) and node.name == name)
        or (isinstance(node, ast.Name) and node.id == name)
        or (isinstance(node, ast.alias) and (node.asname or node.name) in (name, "*"))
        for node in nodes
    )

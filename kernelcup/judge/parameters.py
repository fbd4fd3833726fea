"""Whether a case fits the parameters of its problem's `generate_input`."""

import ast
import re
from inspect import Parameter, Signature
from typing import Any

from kernelcup import imports
from kernelcup.errors import ProblemError, UsageError
from kernelcup.problem import Problem
from kernelcup.spec import Spec, format_spec


def validate_cases(problem: Problem) -> None:
    """Raises `ProblemError` for a case that no run could make. Runs none of the problem's code.

    A generator that is decorated, or made at run time, can be checked only by a run.
    """
    signature = _written_signature(problem, "reference.py", "generate_input")
    if not signature or problem.config.get("multi_gpu"):  # Their eval scripts add a `rank`.
        return
    for cases in (problem.gpu, problem.cpu):
        for spec in (*cases.tests, *cases.benchmarks, *cases.sweep, *cases.hidden):
            try:
                validate_case(problem, signature, spec)
            except UsageError as error:
                raise ProblemError(str(error)) from None


def validate_case(problem: Problem, signature: Signature, spec: Spec) -> None:
    try:
        signature.bind_partial(**spec)  # An unknown key is the better thing to name.
        signature.bind(**spec | {"seed": 0})
        for key in spec.keys() & signature.parameters.keys():
            if advice := _misreading(signature.parameters[key], spec[key]):
                raise TypeError(f"{key} {advice}")
    except TypeError as error:
        raise UsageError(
            f"the case '{format_spec(spec)}' does not fit {problem.name}, "
            f"whose keys are {', '.join(signature.parameters)}: {error}"
        ) from None


def _misreading(parameter: Parameter, value: Any) -> str | None:
    """Python takes any word for true, and finds False unequal to "off", without complaint."""
    annotation, default = parameter.annotation, parameter.default
    if is_annotated := annotation is not Parameter.empty:
        types = set(re.findall(r"\w+", annotation if type(annotation) is str else repr(annotation)))
        types -= {"class", "typing", "Optional", "Union"}
    else:
        types = {type(default).__name__}
    if isinstance(value, bool):
        return "takes a word: put it in quotes" if types - {"None"} == {"str"} else None
    if not isinstance(value, str):
        return None
    if value == "None" and default is None:
        return "is the word 'None': write null"
    quoted = value.lower() in ("true", "false") and not types & {"str", "Literal"}
    if quoted or types - {"None"} == {"bool"}:
        return "takes true or false, without quotes"
    if is_annotated and types <= {"int", "float", "bool", "None"}:
        return f"takes a number, and {value!r} is a word"
    return None


def _written_signature(problem: Problem, file: str, name: str, hops: int = 4) -> Signature | None:
    """Of the last statement that mentions the function, if that plainly defines or imports it."""
    for node in reversed(imports.parse(problem.files.get(file, b"")).body):
        if isinstance(node, ast.FunctionDef):
            if node.name == name:
                return None if node.decorator_list else _signature(node.args)
        elif isinstance(node, ast.ImportFrom):
            for alias in (each for each in node.names if (each.asname or each.name) == name):
                source = f"{node.module}".replace(".", "/") + ".py"
                return _written_signature(problem, source, alias.name, hops - 1) if hops else None
        elif re.search(rf"\b(def {name}\b|{name} =)", ast.unparse(node)):
            return None
    return None


def _signature(arguments: ast.arguments) -> Signature:
    named = [*arguments.args, *arguments.kwonlyargs]
    defaults = [*[None] * len(named), *arguments.defaults, *arguments.kw_defaults][-len(named) :]
    parameters = [
        Parameter(
            each.arg,
            Parameter.KEYWORD_ONLY,
            default=getattr(default, "value", ...) if default else Parameter.empty,
            annotation=ast.unparse(each.annotation) if each.annotation else Parameter.empty,
        )
        for each, default in zip(named, defaults, strict=False)
    ]
    if arguments.kwarg:
        parameters.append(Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD))
    return Signature(parameters)

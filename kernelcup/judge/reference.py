"""A problem's reference.py, imported into this process."""

import contextlib
import importlib
import inspect
import math
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kernelcup.errors import ProblemError, ProblemImportError
from kernelcup.judge.parameters import validate_case
from kernelcup.judge.staging import write_files
from kernelcup.problem import Problem
from kernelcup.spec import Spec, format_spec, without_seed


class Verdict(NamedTuple):
    passed: bool
    message: str
    gates: dict[str, float]


class Reference:
    def __init__(self, problem: Problem, module: ModuleType) -> None:
        self.problem = problem
        self.module = module
        for name in (
            "generate_input",
            "ref_kernel" if problem.tolerance else "check_implementation",
        ):
            if not callable(getattr(module, name, None)):
                other = ", and task.yml gives no tolerance" if name.startswith("check") else ""
                raise ProblemError(f"{problem.name}'s reference.py defines no {name}{other}")
        if problem.tolerance and hasattr(module, "check_implementation"):
            raise ProblemError(
                f"{problem.name} has a check_implementation and a tolerance; keep one"
            )
        self._signature = inspect.signature(module.generate_input)

    def validate(self, spec: Spec) -> None:
        validate_case(self.problem, self._signature, spec)

    def generate(self, spec: Spec, seed: int) -> Any:
        arguments = {key: _as_argument(value) for key, value in without_seed(spec).items()}
        try:
            return self.module.generate_input(**arguments, seed=seed)
        except Exception as error:
            case = format_spec(without_seed(spec))
            raise ProblemError(f"cannot make the input '{case}': {explain(error)}") from error

    def check(self, data: Any, output: Any) -> Verdict:
        """Whatever the checker raises passes through: the output may be to blame."""
        match self._outcome(data, output):
            case str(message):
                return Verdict(not message, message, {})
            case (passed, message):
                return Verdict(bool(passed), _as_text(message), {})
            case (passed, message, dict(gates)):
                shares = {str(name): float(share) for name, share in gates.items()}
                finite = {name: s if math.isfinite(s) else 1e38 for name, s in shares.items()}
                return Verdict(bool(passed), _as_text(message), finite)
        raise ProblemError("check_implementation must return (passed, message), or a string")

    def _outcome(self, data: Any, output: Any) -> Any:
        if not (given := self.problem.tolerance):
            return self.module.check_implementation(data, output)
        from kernelcup.closeness import Tolerance, compare  # It imports torch.

        try:
            expected = self.module.ref_kernel(data)
        except Exception as error:
            raise ProblemError(f"ref_kernel failed: {explain(error)}") from error
        return compare(expected, output, lambda _: Tolerance(given["atol"], given["rtol"]))

    def workload(self, data: Any) -> tuple[int, int] | None:
        if not hasattr(self.module, "workload"):
            return None
        try:
            bytes_moved, flops = self.module.workload(data)
            return int(bytes_moved), int(flops)
        except Exception as error:
            raise ProblemError(f"workload must give (bytes, flops): {explain(error)}") from error


@contextlib.contextmanager
def load_reference(problem: Problem, folder: Path) -> Iterator[Reference]:
    """Stages the problem in `folder`. Inside the block `task`, `utils` and so on are its own."""
    write_files(folder, problem.files)
    names = {Path(name).parts[0].removesuffix(".py") for name in problem.files}
    shadowed = _unload(names)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        try:
            module = importlib.import_module("reference")
        except Exception as error:
            raise ProblemImportError(
                f"cannot import {problem.name}'s reference.py: {explain(error)}"
            ) from error
        yield Reference(problem, module)
    finally:
        sys.path.remove(str(folder))
        _unload(names)
        sys.modules.update(shadowed)


def _unload(names: set[str]) -> dict[str, ModuleType]:
    """Their submodules too, which a package that is imported again would otherwise lack."""
    loaded = [name for name in sys.modules if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in loaded}


def explain(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if Path(f.filename).name == "reference.py" and f.filename != __file__]
    where = f" (reference.py, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {str(error)[:1000].strip()}{where}"


def _as_argument(value: Any) -> Any:
    return tuple(map(_as_argument, value)) if isinstance(value, list) else value


def _as_text(message: Any) -> str:
    return "\n".join(map(str, message)) if isinstance(message, list) else str(message or "")

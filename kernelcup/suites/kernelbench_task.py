"""Runs a KernelBench problem's `Model` in the judge, and an entry's `ModelNew` in the runner."""

import ast
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernelcup.closeness import Outcome, Tolerance
from kernelcup.suites import stress as stresses
from kernelcup.suites.kernelbench import MODEL_FILE

# An entry's weights agree with the reference's only because both are drawn from this seed.
_SEED = 42


class Task:
    """An input is the constants that the case overrides, and then the arguments of `forward`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / MODEL_FILE
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.run = self._kernel(None)

    def generate(self, seed: int, stress: str = "", **constants: Any) -> stresses.Input:
        problem = self._execute(constants)
        torch.manual_seed(seed)
        with torch.device(self._device):  # Several GB, which the CPU would take seconds over.
            arguments = problem.get_inputs()
        moved = (each.to(self._device) if torch.is_tensor(each) else each for each in arguments)
        return stresses.Input([constants, *(stresses.stressed(x, stress) for x in moved)], stress)

    def check(self, data: stresses.Input, output: Any) -> Outcome:
        def tolerance(expected: torch.Tensor) -> Tolerance:
            return Tolerance(1e-4, 1e-4) if expected.itemsize > 2 else Tolerance(1e-2, 1e-2)

        return stresses.check(data, output, self.run, tolerance)

    def load_entry(self, path: Path, run_file: Callable[[], ModuleType]) -> Callable[[Any], Any]:
        if path.read_text(encoding="utf-8-sig") == self._path.read_text(encoding="utf-8-sig"):
            return self.run
        entry = run_file()
        if hasattr(entry, "ModelNew"):
            return self._kernel(entry)
        if hasattr(entry, "custom_kernel"):
            return entry.custom_kernel
        raise ImportError("the file defines no class ModelNew, and no function custom_kernel(data)")

    def _execute(self, constants: dict[str, Any]) -> ModuleType:
        """A statement at a time, so that what is derived from a constant follows its override."""
        module = sys.modules[self._path.stem] = ModuleType(self._path.stem)
        names = vars(module)
        for statement in ast.parse(self._path.read_bytes()).body:
            exec(compile(ast.Module([statement], []), self._path, "exec"), names)
            for name in constants.keys() & names.keys():
                is_list = isinstance(names[name], list)
                names[name] = list(constants[name]) if is_list else constants[name]
        if unknown := constants.keys() - names.keys():
            known = _constants(module)
            raise ValueError(f"{min(unknown)} is none of the constants: {', '.join(known)}")
        return module

    def _kernel(self, entry: ModuleType | None) -> Callable[[list[Any]], Any]:
        """It builds the model in a case's first call, which is never timed. None is `Model`."""
        # Entries copy the problem's constants, and some models read them as globals.
        copied = _constants(self._execute({})).items() if entry else ()
        followed = [name for name, value in copied if repr(vars(entry).get(name)) == repr(value)]
        model: Any = None
        built_for, is_random = None, False

        @torch.no_grad()
        def kernel(data: list[Any]) -> Any:
            nonlocal model, built_for, is_random
            constants, *arguments = data
            if constants == built_for:
                if is_random:  # As with dropout: both sides must draw the same numbers.
                    torch.manual_seed(_SEED)
                return model(*arguments)
            model = built_for = None
            problem = self._execute(constants)
            for name in followed:
                setattr(entry, name, getattr(problem, name))
            torch.manual_seed(_SEED)
            settings = problem.get_init_inputs()
            settings = [x.to(self._device) if torch.is_tensor(x) else x for x in settings]
            torch.manual_seed(_SEED)
            model = (entry.ModelNew if entry else problem.Model)(*settings).to(self._device)
            torch.manual_seed(_SEED)
            state = self._random_state()
            output = model(*arguments)
            built_for, is_random = constants, not torch.equal(state, self._random_state())
            return output

        return kernel

    def _random_state(self) -> torch.Tensor:
        on_card = [torch.cuda.get_rng_state()] if self._device == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_card])


def _constants(module: ModuleType) -> dict[str, Any]:
    kinds = int | float | tuple | list
    return {name: value for name, value in vars(module).items() if isinstance(value, kinds)}

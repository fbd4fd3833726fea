"""Runs a definition in the judge, and its entry in the runner. See `execbench` for the formats."""

import json
import math
import random
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernelcup.closeness import Outcome, Tolerance, largest_finite
from kernelcup.suites import execbench_inputs as draw
from kernelcup.suites import execbench_solution
from kernelcup.suites import stress as stresses
from kernelcup.suites.execbench import TASK_FILE


class Task:
    """An input is the definition's inputs in order, and then a tensor of zeros for each output."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._problem = json.loads((folder / TASK_FILE).read_bytes())
        self._inputs, self._outputs = self._problem["inputs"], self._problem["outputs"]
        self._code: dict[str, Any] = {"__name__": "definition"}
        exec(compile(self._problem["reference"], "reference.py", "exec"), self._code)
        self.run = self._returning(self._code["run"])

    def generate(self, seed: int, stress: str = "", workload: int = 0, **given: Any) -> list[Any]:
        """`given` overrides the workload's axes and scalars."""
        listed = self._problem["workloads"] or [{"axes": {}, "inputs": {}}]
        if workload not in range(len(listed)):
            raise ValueError(f"workload must be from 0 to {len(listed) - 1}")
        sources = listed[workload]["inputs"]
        values = {name: s["value"] for name, s in sources.items() if s["type"] == "scalar"}
        values = self._with_axes(values | listed[workload]["axes"], given)
        random.seed(seed)
        torch.manual_seed(seed)
        made = {name: values[name] for name in values.keys() - self._problem["axes"].keys()}
        if any(source["type"] == "custom" for source in sources.values()):
            custom = self._code[self._problem["custom_inputs_entrypoint"]]
            made |= custom(values, torch.device(self._device))
        data = [
            made[name] if name in made else self._draw(name, sources.get(name, {}), values, stress)
            for name in self._inputs
        ]
        for spec in self._outputs.values():
            data.append(
                torch.zeros(_shape(spec, values), dtype=draw.dtype_of(spec), device=self._device)
            )
        moved = (each.to(self._device) if torch.is_tensor(each) else each for each in data)
        return stresses.Input(moved, stress, note=listed[workload].get("tolerance") or {})

    def check(self, data: stresses.Input, output: Any) -> Outcome:
        if self._problem["is_flashinfer"]:
            matched = 0.95 if self._problem["op_type"] == "moe" else 1
            tolerance = Tolerance(1e-2, 1e-2, additive=False, matched=matched)
        else:
            tolerance = Tolerance(
                data.note.get("max_atol", 1e-2),
                data.note.get("max_rtol", 1e-2),
                matched=data.note.get("required_matched_ratio", 0.99),
                cap=math.inf if (cap := data.note.get("max_error_cap")) is None else cap,
            )
        outputs = self._as_list(output)
        has_values = any(largest_finite(each) for each in outputs if torch.is_tensor(each))
        if not (has_values or self._problem["is_flashinfer"]):  # Right only if the reference's are.
            tolerance = Tolerance(0, 0)
        return stresses.check(
            data, outputs, lambda x: self._as_list(self.run(x)), lambda _: tolerance
        )

    def load_entry(self, path: Path, run_file: Callable[[], ModuleType]) -> Callable[[Any], Any]:
        """A solution.json, the definition itself, or Python with `run` or `custom_kernel`."""
        if not (text := path.read_text(encoding="utf-8-sig")).lstrip().startswith("{"):
            entry = run_file()
            return getattr(entry, "custom_kernel", None) or self._returning(entry.run)
        if (solution := json.loads(text)).get("reference") == self._problem["reference"]:
            return self.run
        function = execbench_solution.build(solution, self._folder)
        if not solution["spec"].get("destination_passing_style", True):
            return self._returning(function)

        def passing_destinations(data: list[Any]) -> list[Any]:
            function(*data)
            return data[len(self._inputs) :]

        return passing_destinations

    def _returning(self, function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
        return lambda data: function(*data[: len(self._inputs)])

    def _as_list(self, output: Any) -> list[Any]:
        if isinstance(output, dict):
            output = [output.get(name) for name in self._outputs]
        outputs = list(output) if isinstance(output, tuple | list) else [output]
        for index, (value, spec) in enumerate(zip(outputs, self._outputs.values(), strict=False)):
            if isinstance(value, int | float):
                outputs[index] = torch.tensor(value, dtype=draw.dtype_of(spec), device=self._device)
        return outputs

    def _with_axes(self, values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        axes = self._problem["axes"]
        known = [*axes, *(name for name, spec in self._inputs.items() if spec["shape"] is None)]
        if unknown := given.keys() - known:
            raise ValueError(f"{min(unknown)} is none of the axes and scalars: {', '.join(known)}")
        constants = {name: axis["value"] for name, axis in axes.items() if axis["type"] == "const"}
        values = constants | values | given
        for name, axis in axes.items():
            if name not in values and axis["type"] != "expr":
                raise ValueError(f"the case must give the axis {name}")
        for name in (name for name in axes if name not in values):
            values[name] = _evaluate(axes[name]["expression"], values)
        return values

    def _draw(self, name: str, source: dict[str, Any], values: dict[str, Any], stress: str) -> Any:
        if source.get("type") == "safetensors":
            if "staged" not in source:
                raise FileNotFoundError(f"{source['path']} is in no folder above the workloads")
            from safetensors.torch import load_file

            return load_file(self._folder / source["staged"])[source["tensor_key"]]
        spec = self._inputs[name]
        drawn = draw.plain(_shape(spec, values), draw.dtype_of(spec), self._device)
        if spec["shape"] is None:
            return drawn.item()
        if not self._problem["is_flashinfer"]:
            special = draw.by_name(name, spec.get("description") or "", drawn)
            if special is not None:  # An entry may rely on what the name promises.
                return special
        return stresses.stressed(drawn, stress)


def _evaluate(expression: Any, values: dict[str, Any]) -> int:
    return int(eval(str(expression), {"__builtins__": {}}, values))


def _shape(spec: dict[str, Any], values: dict[str, Any]) -> list[int]:
    return [_evaluate(size, values) for size in spec["shape"] or ()]

"""Writes the skeleton of a .cu entry, from what a problem's small cases take and give."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelcup.errors import ProblemError
from kernelcup.judge.reference import explain, load_reference
from kernelcup.problem import Problem
from kernelcup.runner.cuda_entry import flattened
from kernelcup.spec import format_spec, without_seed

_TEMPLATE = Path(__file__).with_name("templates") / "starter.cu.txt"
_CASES = 8

Values = Sequence[Any]
"""One input or output, in each of the cases."""


def skeleton(problem: Problem) -> str:
    specs = (problem.cpu.tests or problem.cpu.benchmarks)[:_CASES]
    inputs, outputs = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        load_reference(problem, Path(folder)) as reference,
    ):
        solve = getattr(reference.module, "ref_kernel", lambda data: ())
        for spec in specs:
            data = reference.generate(spec, seed=0)
            try:
                inputs.append(list(flattened(data)))
                outputs.append(list(flattened(solve(data))))
            except Exception as error:
                raise ProblemError(f"no .cu starter for {problem.name}: {explain(error)}") from None
    taken, given = (list(zip(*each, strict=False)) for each in (inputs, outputs))
    body = [f"// Shapes are those of the case '{format_spec(without_seed(specs[0]))}'."]
    body += [_input(index, values) for index, values in enumerate(taken)]
    for index, values in enumerate(given):
        body += _output(f"out{index}", values, dict(_sizes(taken)))
    return _TEMPLATE.read_text().replace("@BODY@", "\n  ".join(body))


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _input(index: int, values: Values) -> str:
    if isinstance(first := values[0], int | float):
        kind, getter = ("int64_t", "integer") if isinstance(first, int) else ("double", "real")
        return f"const {kind} in{index} = call.{getter}({index});  // {str(first).lower()}"
    tensors = [value for value in values if value is not None]
    facts = [" or ".join(dict.fromkeys(map(_dtype, tensors)))] if tensors else []
    facts += [] if first is None else [str(list(first.shape))]
    facts += [] if all(tensor.is_contiguous() for tensor in tensors) else ["strided"]
    facts += ["null in some cases"] if len(tensors) < len(values) else []
    return f"const kernelcup::Tensor in{index} = call.tensor({index});  // {', '.join(facts)}"


def _sizes(inputs: Sequence[Values]) -> Iterator[tuple[str, list[Any]]]:
    """The C++ for each size or dtype that the inputs give, and its value in each case."""
    for index, values in enumerate(inputs):
        if all(type(value) is int for value in values):
            yield f"in{index}", list(values)
        elif all(isinstance(value, torch.Tensor) for value in values):
            yield f"in{index}.dtype", list(map(_dtype, values))
            for axis in range(min(value.ndim for value in values)):
                yield f"in{index}.shape[{axis}]", [value.shape[axis] for value in values]


def _output(name: str, values: Values, known: dict[str, list[Any]]) -> list[str]:
    if not all(isinstance(value, torch.Tensor) for value in values):
        raise ProblemError("a .cu entry returns only tensors, and this problem wants other values")

    def written(wanted: list[Any], literal: str) -> str:
        if found := next((code for code, given in known.items() if given == wanted), None):
            return found
        return literal if len(set(wanted)) == 1 else f"{literal} /* varies: work it out */"

    dtypes = list(map(_dtype, values))
    axes = zip(*(value.shape for value in values), strict=False)
    shape = ", ".join(written(list(sizes), str(sizes[0])) for sizes in axes)
    dtype = f'"{dtypes[0]}"' if len(set(dtypes)) == 1 else written(dtypes, f'"{dtypes[0]}"')
    return [
        f"const kernelcup::Tensor {name} = call.empty({dtype}, {{{shape}}});",
        f"call.output({name});",
    ]

"""What a ranked run asks beyond a suite's own check.

Their inputs are often all positive, so the identity passes for ReLU, and their absolute tolerance
is fixed, so zeros pass for a wide softmax. A sweep case therefore mixes in signs, rescales the
input, and scales the absolute tolerance to the output.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from kernelcup.closeness import CHUNK_ELEMENTS, Outcome, Tolerance, compare, largest_finite
from kernelcup.suites.translation import STRESSES

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Input(list[Any]):
    """A call's values. An entry gets a plain list, and so cannot tell a sweep case by its form."""

    def __init__(self, values: Iterable[Any], stress: str, note: Any = None) -> None:
        if stress and stress not in STRESSES:
            raise ValueError(f"stress must be one of {', '.join(STRESSES)}, not {stress!r}")
        super().__init__(values)
        self.stress, self.note = stress, note

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Input":
        return Input(copy.deepcopy(list(self), memo), self.stress, self.note)


def stressed(value: Any, stress: str) -> Any:
    """Signs depend on the values alone, so zeros and symmetry stay. So do masks and labels."""
    factor = STRESSES.get(stress)
    if factor is None or not _is_real_valued(value):
        return value
    changed = value.contiguous()
    for part in changed.view(-1).split(CHUNK_ELEMENTS):
        part.mul_(torch.where((part.float() * 4099).frac_().abs_() < 0.5, factor, -factor))
    return changed


def check(
    data: Input,
    output: Any,
    run: Callable[[list[Any]], Any],
    tolerance: Callable[[Tensor], Tolerance],
) -> Outcome:
    """`tolerance` is the suite's own. `run` is the reference, which may write into its input."""
    if not data.stress:
        return compare(run(data), output, tolerance)

    def scaled(expected: Tensor) -> Tolerance:
        theirs, scale = tolerance(expected), largest_finite(expected)
        if data.stress == "given":
            return dataclasses.replace(theirs, atol=theirs.atol * min(scale, 1))
        return dataclasses.replace(theirs, atol=theirs.atol * scale, cap=theirs.cap * max(scale, 1))

    expected = run(copy.deepcopy(data))
    if data.stress == "given" and not (outcome := compare(expected, output, tolerance))[0]:
        return outcome
    passed, message, gates = compare(expected, output, scaled)
    if passed:
        return True, "", gates
    # Nobody is held to a reference that is not finite, or that a rounding of its input throws off.
    if not _is_finite(expected) or not compare(expected, run([*map(_rounded, data)]), scaled)[0]:
        return True, "", {}
    inputs = "the suite's inputs" if data.stress == "given" else f"{data.stress} inputs"
    cause = f"only kernelcup's stricter check fails it, on {inputs} with atol scaled to the output"
    return False, f"{cause}: {message}", gates


def _is_real_valued(value: Any) -> bool:
    if not (isinstance(value, Tensor) and value.dtype in _FLOATS):
        return False
    return any(part.frac().any() for part in value.reshape(-1).split(CHUNK_ELEMENTS))


def _is_finite(output: Any) -> bool:
    tensors = (leaf for leaf in pytree.tree_leaves(output) if isinstance(leaf, Tensor))
    return all(tensor.isfinite().all() for tensor in tensors if tensor.dtype in _FLOATS)


def _rounded(value: Any) -> Any:
    """In place, with every third element moved towards zero by its last bit."""
    if _is_real_valued(value) and value.is_contiguous():
        some = value.view(-1)[::3]
        some.copy_(some.nextafter(some.new_zeros(())))
    return value

"""Compares an output with the reference's, for problems that have no checker of their own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Outcome = tuple[bool, str, dict[str, float]]
"""As `check_implementation` returns it."""

CHUNK_ELEMENTS = 1 << 26  # An output may fill much of the card, so temporaries are kept small.


@dataclass(frozen=True)
class Tolerance:
    """For floating point. Integers and booleans must be equal."""

    atol: float
    rtol: float
    additive: bool = True
    """The allowance is atol + rtol·|expected|, or else the larger of the two."""
    matched: float = 1.0
    """The share of the elements that must be within it. The others must still be finite."""
    cap: float = math.inf
    """The error that none may exceed."""


def compare(
    expected: Any, output: Any, tolerance: Callable[[Tensor], Tolerance], name: str = "output"
) -> Outcome:
    """`tolerance` is asked for each expected tensor. A tuple may stand for a list."""
    if isinstance(expected, Tensor):
        if _described(output) != _described(expected):
            return False, f"{name}: expected {_described(expected)}, got {_described(output)}", {}
        return _compare_tensors(expected.detach(), output, tolerance(expected), name)
    if isinstance(expected, float) and isinstance(output, float | int):
        wanted, got = torch.tensor([expected, output], dtype=torch.float64)
        return compare(wanted, got, tolerance, name)
    if _described(output) != _described(expected):
        return False, f"{name}: expected {_described(expected)}, got {_described(output)}", {}
    gates: dict[str, float] = {}
    if isinstance(expected, dict | tuple | list):
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            passed, message, used = compare(
                expected[key], output[key], tolerance, f"{name}[{key!r}]"
            )
            gates |= {gate: max(share, gates.get(gate, 0)) for gate, share in used.items()}
            if not passed:
                return False, message, gates
    return True, "", gates


def largest_finite(tensor: Tensor) -> float:
    parts = tensor.detach().reshape(-1).split(CHUNK_ELEMENTS) if tensor.numel() else ()
    return max((float(_wide(part).abs().nan_to_num_(0, 0).max()) for part in parts), default=0)


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} {list(value.shape)} on {value.device}"
    if isinstance(value, dict):
        return f"a dict of {', '.join(sorted(map(repr, value)))}"
    return f"a sequence of {len(value)}" if isinstance(value, tuple | list) else repr(value)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.itemsize < 4 and not tensor.is_complex() else tensor


def _shares(wanted: Tensor, got: Tensor, tolerance: Tolerance) -> tuple[Tensor, bool]:
    """Each element's error over its allowance, and whether any is past excusing."""
    if not (wanted.is_floating_point() or wanted.is_complex()):
        return torch.where(wanted == got, 0.0, math.inf), False
    wanted, got = _wide(wanted), _wide(got)
    equal = wanted == got  # Infinities too, whose difference is NaN.
    error = (got - wanted).abs().masked_fill_(equal, 0)
    allowed = wanted.abs().mul_(tolerance.rtol)
    allowed = allowed.add_(tolerance.atol) if tolerance.additive else allowed.clamp_(tolerance.atol)
    shares = (error / allowed).masked_fill_(equal, 0).nan_to_num_(math.inf, math.inf)
    largest = float(error.max())
    return shares, not (math.isfinite(largest) and largest <= tolerance.cap)


def _compare_tensors(expected: Tensor, output: Tensor, tolerance: Tolerance, name: str) -> Outcome:
    wanted, got = expected.reshape(-1), output.reshape(-1)
    worst, place, misses, inexcusable = 0.0, 0, 0, False
    for start in range(0, len(wanted), CHUNK_ELEMENTS):
        part = slice(start, start + CHUNK_ELEMENTS)
        shares, gross = _shares(wanted[part], got[part], tolerance)
        share, index = shares.max(0)
        if share > worst:
            worst, place = float(share), start + int(index)
        misses += int((shares > 1).count_nonzero())
        inexcusable |= gross
    excused = (1 - tolerance.matched) * len(wanted)
    gates = {"misses": misses / excused} if excused else {"error": worst}
    if misses <= excused and not inexcusable:
        return True, "", gates
    at = [int(i) for i in torch.unravel_index(torch.tensor(place), expected.shape or (1,))]
    message = (
        f"{name}{at} is {got[place].item():.6g}, expected {wanted[place].item():.6g}; {misses} of "
        f"{len(wanted)} elements are outside atol {tolerance.atol:.3g}, rtol {tolerance.rtol:.3g}"
    )
    if inexcusable and math.isfinite(tolerance.cap):
        message += f", and none may be off by more than {tolerance.cap:.3g}"
    return False, message, gates

"""Launches merge.cu, the matrix product that takes the vectors up one level."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelcup.kernels import jit

_SOURCE = Path(__file__).with_name("merge.cu")
_ROUNDED_OUTPUT, _SPLIT_OUTPUT, _FLOAT_OUTPUT = range(3)


class Plan(NamedTuple):
    components: int  # of a strip
    stages: int
    resident: int  # thread blocks on an SM
    log_slices: int  # of the thread blocks that share a strip


def choose_plan(batch: int, padded: int, half: int, sm_count: int) -> Plan:
    components = min(half, 256 if batch * padded >= 128 * sm_count or padded > 1024 else 128)
    resident = {64: 5, 128: 4, 256: 2}[components]
    strips, tiles = batch * -(-padded // components), min(2 * half, padded) // 32
    slices = min(tiles - 1, 12 * resident * sm_count // strips)
    return Plan(components, 3, resident, max(slices.bit_length() - 1, 0))


def merge(old: Tensor, new: Tensor, recipe: Tensor, n: int, ranks: Tensor | None) -> None:
    """Fills `new` from `old`, both [B, halves, padded, size of a block], a vector to a row.

    Two halves are the high and low parts of a split number. The last merge takes the `ranks`.
    """
    batch, halves, padded, half = old.shape
    plan = choose_plan(batch, padded, half, jit.device_limits(old.device).sm_count)
    in_halves = _SPLIT_OUTPUT if new.shape[1] == 2 else _ROUNDED_OUTPUT
    kernel = jit.load(
        _SOURCE,
        "merge",
        HIGH=recipe.dtype == torch.float64,
        SPLIT=halves == 2,
        OUTPUT=_FLOAT_OUTPUT if new.dtype == torch.float32 else in_halves,
        COMPONENTS=plan.components,
        STAGES=plan.stages,
        RESIDENT=plan.resident,
    )
    kernel.launch(
        batch * -(-padded // plan.components) << plan.log_slices,
        128,
        *(old, new, recipe, recipe.stride(0), ranks, n, padded, half, new.shape[3]),
        plan.log_slices,
        shared=1024 + plan.stages * plan.components * 128 + half * (recipe.itemsize + 8),
        overlap=True,
    )

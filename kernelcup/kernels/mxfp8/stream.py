"""The back end for a few rows of A: see stream.cu."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8.format import ceil_div
from kernelcup.kernels.mxfp8.product import Operands, Product, new_output, output_defines

_SOURCE = Path(__file__).with_suffix(".cu")
MAX_K = 2**26  # offsets within a block's columns have 32 bits
_MAX_GROUPS = 7  # more would not fit in registers


@dataclass(frozen=True)
class Plan:
    groups: int  # of 8 columns, in a block
    warps: int = 16


@functools.lru_cache(maxsize=1024)
def choose_plan(product: Product) -> Plan:
    """The fewest waves of blocks, and then the most even ones."""
    assert product.card
    groups, sms = ceil_div(product.m, 16) * ceil_div(product.n, 8), product.card.sm_count
    return Plan(ceil_div(groups, sms * ceil_div(groups, sms * _MAX_GROUPS)))


def multiply(product: Product, operands: Operands, plan: Plan | None = None) -> torch.Tensor:
    plan = plan or choose_plan(product)
    m, n, k = product[:3]
    out, columns = new_output(product), 8 * plan.groups
    sizes = {"GROUPS": plan.groups, "WARPS": plan.warps, "HALVES": 1 if m <= 8 else 2}
    kernel = jit.load(_SOURCE, "stream", **sizes, **output_defines(product))
    grid, sums = ceil_div(m, 16) * ceil_div(n, columns), plan.warps * 16 * columns
    kernel.launch(grid, 32 * plan.warps, *operands, out, m, n, k, shared=4 * sums)
    return out

"""The back end on Hopper's bf16 tensor cores: widen.cu prepares A, and bf16_gemm.cu multiplies."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8.format import ceil_div
from kernelcup.kernels.mxfp8.product import Operands, Product, new_output, output_defines

_WIDEN = Path(__file__).with_suffix(".cu")
_GEMM = _WIDEN.with_name("bf16_gemm.cu")
_BARRIERS_AND_ALIGNMENT = 2048


@dataclass(frozen=True)
class Plan:
    tile_m: int  # 64, 128 or 256
    tile_n: int  # 128, or 192 where tile_m is at most 128
    a_stages: int
    b_stages: int
    split: int = 1  # blocks that share a tile's K

    @property
    def threads(self) -> int:
        return 2 * self.tile_n + 128

    @property
    def shared(self) -> int:
        stages = self.a_stages * 128 * self.tile_m + self.b_stages * (128 + 4) * self.tile_n
        return max(stages, 4 * self.tile_m * (self.tile_n + 4)) + _BARRIERS_AND_ALIGNMENT


_TILES = (Plan(64, 128, 8, 8), Plan(128, 128, 6, 7), Plan(256, 128, 5, 3))


def _kernel(product: Product, plan: Plan) -> jit.Kernel:
    tile = {"TILE_M": plan.tile_m, "TILE_N": plan.tile_n}
    stages = {"A_STAGES": plan.a_stages, "B_STAGES": plan.b_stages}
    return jit.load(_GEMM, "bf16_gemm", **tile, **stages, **output_defines(product))


def _tile_count(product: Product, plan: Plan) -> int:
    return ceil_div(product.m, plan.tile_m) * ceil_div(product.n, plan.tile_n)


@functools.lru_cache(maxsize=1024)
def _grid(product: Product, plan: Plan) -> int:
    kernel = _kernel(product, plan)
    resident = kernel.resident_blocks(plan.threads, shared=plan.shared, cluster=plan.split)
    return min(resident, _tile_count(product, plan) * plan.split)


@functools.lru_cache(maxsize=1024)
def choose_plan(product: Product) -> Plan:
    plan = next((plan for plan in _TILES if product.m <= plan.tile_m), _TILES[-1])
    # Split K as far as all tiles still run at once, and a block keeps a few steps to pipeline.
    for split in range(min(8, product.k // 512), 1, -1):
        divided = replace(plan, split=split)
        if _grid(product, divided) == split * _tile_count(product, plan):
            return divided
    return plan


def scratch_bytes(product: Product, plan: Plan) -> int:
    return ceil_div(product.m, plan.tile_m) * plan.tile_m * ceil_div(product.k, 128) * 256


def launch(
    product: Product,
    operands: Operands,
    plan: Plan,
    scratch: torch.Tensor,
    out: torch.Tensor,
    refusals: torch.Tensor | None = None,
) -> None:
    """With `refusals`, the kernels run only if one of those is set by the time they start."""
    assert product.card
    m, n, k = product[:3]
    a, b, a_scale, b_scale = operands
    condition = (refusals, 0 if refusals is None else refusals.numel())
    grid = min(4 * product.card.sm_count, ceil_div(m, 4) * ceil_div(k, 2048))
    jit.load(_WIDEN, "widen_tiles", TILE_M=plan.tile_m).launch(
        grid, 256, a, a_scale, scratch, m, k, *condition, overlap=refusals is not None
    )
    _kernel(product, plan).launch(
        *(_grid(product, plan), plan.threads),
        *(scratch, b, b_scale, out, m, n, k, *condition),
        shared=plan.shared,
        cluster=plan.split,
        overlap=True,
    )


def multiply(product: Product, operands: Operands, plan: Plan | None = None) -> torch.Tensor:
    plan = plan or choose_plan(product)
    scratch = torch.empty(scratch_bytes(product, plan), dtype=torch.uint8, device=product.device)
    launch(product, operands, plan, scratch, out := new_output(product))
    return out

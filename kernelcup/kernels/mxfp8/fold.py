"""The back end on Hopper's FP8 tensor cores: fold.cu prepares A and B, and fp8_gemm.cu multiplies.

Whether the scales may be folded is known only on the device. So the kernels of the `widen` back end
are launched too, and whichever are not needed return at once. The host never waits.
"""

from dataclasses import dataclass
from pathlib import Path

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8 import widen
from kernelcup.kernels.mxfp8.format import ceil_div
from kernelcup.kernels.mxfp8.product import Operands, Product, new_output, output_defines

MAX_K = 2**20  # fold.cu keeps a word for each block of K in shared memory
_FOLD = Path(__file__).with_suffix(".cu")
_GEMM = _FOLD.with_name("fp8_gemm.cu")
_STAGE_BYTES, _OTHER_SHARED_BYTES = 3 * 128 * 128, 4096


@dataclass(frozen=True)
class Plan:
    fold_threads: int = 1024
    fold_blocks_per_sm: int = 1
    fold_unroll: int = 4
    stages: int = 4
    cluster: int = 2  # or 1
    band: int = 8


PLAN = Plan()


def multiply(product: Product, operands: Operands, plan: Plan = PLAN) -> torch.Tensor:
    return multiply_and_report(product, operands, plan)[0]


def multiply_and_report(
    product: Product, operands: Operands, plan: Plan = PLAN
) -> tuple[torch.Tensor, torch.Tensor]:
    """The product, and flags of which some are set if it came from the bf16 tensor cores."""
    assert product.card
    (m, n, k), device = product[:3], product.device
    sms, k_tiles = product.card.sm_count, ceil_div(k, 128)
    padded_m, padded_n = ceil_div(m, 256) * 256, ceil_div(n, 256) * 256
    fallback = widen.choose_plan(product)
    size = max((padded_m + padded_n) * k_tiles * 128, widen.scratch_bytes(product, fallback))
    blocks = min(sms * plan.fold_blocks_per_sm, ceil_div(32 * (m + n), plan.fold_threads))

    tiles = torch.empty(size, dtype=torch.uint8, device=device)
    factors = torch.empty(padded_m + padded_n, dtype=torch.float32, device=device)
    refusals = torch.empty(blocks, dtype=torch.int32, device=device)
    jit.load(_FOLD, "fold", THREADS=plan.fold_threads, UNROLL=plan.fold_unroll).launch(
        *(blocks, plan.fold_threads),
        *(*operands, tiles, factors, refusals, m, padded_m, n, k),
        shared=16 * k_tiles,
    )

    out = new_output(product)
    clusters = min(sms // plan.cluster, ceil_div(m, 128 * plan.cluster) * (padded_n // 256))
    sizes = {"STAGES": plan.stages, "CLUSTER": plan.cluster, "BAND": plan.band}
    jit.load(_GEMM, "fp8_gemm", **sizes, **output_defines(product)).launch(
        *(clusters * plan.cluster, 384),
        *(tiles, factors, out, m, padded_m, n, k, refusals, blocks),
        shared=plan.stages * _STAGE_BYTES + _OTHER_SHARED_BYTES,
        cluster=plan.cluster,
        overlap=True,
    )
    widen.launch(product, operands, fallback, tiles, out, refusals)
    return out, refusals

#!POPCORN leaderboard mxfp8_gemm
"""Our MXFP8 entry with its back ends' plans laid open, for `kernelcup tune`.

The defaults are the library's own plans, so the column `vs default` shows what they leave.
"""

from collections.abc import Callable
from typing import Any

import torch

from kernelcup.kernels.mxfp8 import fold, gemm, mm_mxfp8, stream, widen
from kernelcup.kernels.mxfp8.product import Multiply, Operands, Product, describe
from kernelcup.tuning import Space
from task import input_t, output_t

TUNED = {}

FOLD = Space(
    "fold",
    TUNED,
    fold_threads=[1024, 512, 256],
    fold_blocks_per_sm=[1, 2, 4],
    fold_unroll=[4, 2, 8],
    stages=[4, 3],
    cluster=[2, 1],
    band=[8, 4, 16],
    where=lambda fold_threads, fold_blocks_per_sm: fold_threads * fold_blocks_per_sm <= 2048,
)
WIDEN = Space(
    "widen",
    TUNED,
    tile_m=[64, 128, 256],
    tile_n=[128, 192],
    a_stages=range(3, 9),
    b_stages=range(3, 9),
    split=range(1, 9),
    where=lambda tile_m, tile_n, a_stages, b_stages: (
        (tile_n == 128 or tile_m <= 128)
        and widen.Plan(tile_m, tile_n, a_stages, b_stages).shared <= 227 * 1024
    ),
)
STREAM = Space("stream", TUNED, groups=range(1, 8), warps=[16, 8, 4])

_BACKENDS: dict[str, tuple[Any, Space, Callable[[Product], object]]] = {
    "fold": (fold, FOLD, lambda product: fold.PLAN),
    "widen": (widen, WIDEN, widen.choose_plan),
    "stream": (stream, STREAM, stream.choose_plan),
}


# Small products take the device less time than describing them takes the host.
_own_choices: dict[object, tuple[Product, str, dict[str, Any]]] = {}
_prepared: dict[object, Multiply] = {}


def _own_choice(operands: Operands) -> tuple[Product, str, dict[str, Any]]:
    product = describe(operands, torch.bfloat16)
    name = gemm.choose(product, "auto")
    return product, name, vars(_BACKENDS[name][2](product)) if name in _BACKENDS else {}


def custom_kernel(data: input_t) -> output_t:
    operands = Operands(*data)
    if (shape := (*operands.a.shape, operands.b.shape[1])) not in _own_choices:
        _own_choices[shape] = _own_choice(operands)
    product, name, own_plan = _own_choices[shape]
    if name not in _BACKENDS:
        return mm_mxfp8(*data)
    module, space, _ = _BACKENDS[name]
    plan = vars(space.choose(*product[:3], **own_plan))
    if (key := (shape, *plan.values())) not in _prepared:
        _prepared[key] = module.prepare(product, module.Plan(**plan))
    return _prepared[key](operands)

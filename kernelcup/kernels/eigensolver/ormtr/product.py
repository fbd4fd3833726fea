"""The product of two orthogonal matrices, to fp32's accuracy on the fp16 tensor cores."""

from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit, tensor_map

_SPLIT, _PRODUCT = (Path(__file__).with_name(f"{name}.cu") for name in ("split_columns", "product"))
_COLUMNS, _PANEL, _TILE = 32, 128, 64


def split(x: Tensor) -> None:
    """Normalises the columns of `x` [B, n, n], and leaves it as fp16 halves. 32 divides n."""
    batch, n, _ = x.shape
    jit.load(_SPLIT, "split_columns").launch((n // _COLUMNS, batch), 1024, x, n)


def multiply(left: Tensor, right: Tensor, out: Tensor) -> None:
    """out = left·rightᵀ, where `right` has been split."""
    (batch, n, _), gpu = out.shape, jit.current_gpu()
    panels = -(-n // _PANEL)
    sides = 2 if batch * panels**2 > gpu.sm_count else 1
    maps = (tensor_map.describe(x.view(torch.float16), (1, _PANEL, _TILE)) for x in (left, right))
    jit.load(_PRODUCT, "product", SIDES=sides).launch(
        (-(-panels // sides), panels, batch), 384, *maps, out, n, shared=gpu.arch.shared_per_block
    )

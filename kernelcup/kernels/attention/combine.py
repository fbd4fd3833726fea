"""Launches combine.cu, which combines the partial results of split keys."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.attention.call import DTYPES, Call, Launcher

SOURCE = Path(__file__).with_name("combine.cu")
WEIGHT_FLOATS = 8  # behind the columns of a Partial
_LOADS = 5  # to a thread: with 8 slices, the 33 splits of an H100 with 8 key heads in one go


def with_combine(
    attend: Callable[[Call, Tensor], None], q: Tensor, splits: int, columns: int
) -> Launcher:
    """`attend` writes the output if there is one split, and otherwise Partials (partial.cuh)."""
    shape, dim = q.shape, q.shape[3]
    vectors, quads, width = q.numel() // dim, columns // 4, columns + WEIGHT_FLOATS
    slices = 2 if splits <= 2 * _LOADS else 8
    output = DTYPES.index(q.dtype)
    kernel = jit.load(SOURCE, "combine", QUADS=quads, SLICES=slices, LOADS=_LOADS, OUTPUT=output)

    def whole(call: Call) -> Tensor:
        out = call.q.new_empty(shape)
        attend(call, out)
        return out

    def split(call: Call) -> Tensor:
        partials = call.q.new_empty(vectors * splits * width, dtype=torch.float32)
        attend(call, partials)
        out = call.q.new_empty(shape)
        threads, shared = quads * slices, slices * width * 4
        kernel.launch(vectors, threads, partials, out, splits, dim, shared=shared, pdl=True)
        return out

    return split if splits > 1 else whole

"""Launches laed3.cu, the matrix product that takes the vectors up one level."""

from pathlib import Path

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.eigensolver import launches

_SOURCE = Path(__file__).with_name("laed3.cu")
_ROUNDED_OUTPUT, _SPLIT_OUTPUT, _FLOAT_OUTPUT = range(3)
_THREADS, _TILE = 128, 64
_STAGE_BYTES = 128  # for each component
LEAST_PROMOTED_HALF = 1024


def choose_strips(
    batch: int, padded: int, rows: int, half: int, narrow: bool, sm_count: int
) -> tuple[int, int]:
    """The components of a strip, and log₂ of the number of CTAs that share its tiles.

    A CTA takes two tiles, which halves the cost of starting, unless the card then has room left.
    """
    small = padded <= 1024 and batch * padded < 128 * sm_count
    components = min(half, 128 if small or narrow else 256)
    strips, log_tiles = batch * -(-rows // components), (2 * half // _TILE).bit_length() - 1
    return components, log_tiles - (strips << log_tiles > 4 * sm_count)


def largest_half(gpu: Gpu) -> int:
    """The largest block whose generators fit in shared memory, beside two narrow stages."""
    halves = (1 << log for log in range(6, 16))
    return max(half for half in halves if _room_for_stages(half, 8, gpu) >= 2 * 128 * _STAGE_BYTES)


def _room_for_stages(half: int, real_bytes: int, gpu: Gpu) -> int:
    return gpu.arch.shared_per_block - 2048 - half * (real_bytes + 8)


def update_vectors(
    old: Tensor,
    new: Tensor,
    generators: Tensor,
    n: int,
    rows: range,
    ranks: Tensor | None = None,
    pdl: bool = True,
) -> None:
    """Fills these `rows` of `new` from `old`, both [B, halves, padded, size of a block].

    A row is a vector, and two halves are the high and low parts of a split number. The last update
    takes the `ranks`. With `pdl`, the generators must not come from the kernel just ahead.
    """
    batch, halves, padded, half = old.shape
    gpu = jit.current_gpu()
    promotes = generators.dtype == torch.float64 and half >= LEAST_PROMOTED_HALF
    room = _room_for_stages(half, generators.itemsize, gpu)
    narrow = promotes or room < 2 * 256 * _STAGE_BYTES  # Promotion needs registers.
    components, log_slices = choose_strips(batch, padded, len(rows), half, narrow, gpu.sm_count)
    stages = min(2 if components == 256 and halves == 1 else 3, room // (components * _STAGE_BYTES))
    in_halves = _SPLIT_OUTPUT if new.shape[1] == 2 else _ROUNDED_OUTPUT
    kernel = launches.load(
        _SOURCE,
        "laed3",
        FP64=generators.dtype == torch.float64,
        SPLIT=halves == 2,
        OUTPUT=_FLOAT_OUTPUT if new.dtype == torch.float32 else in_halves,
        COMPONENTS=components,
        STAGES=stages,
        PROMOTES=promotes,
    )
    kernel.launch(
        batch * -(-len(rows) // components) << log_slices,
        _THREADS,
        *(
            old,
            new,
            generators,
            generators.stride(0),
            ranks,
            n,
            padded,
            half,
            new.shape[3],
            log_slices,
        ),
        *(rows.start, len(rows)),
        shared=1024 + stages * components * _STAGE_BYTES + half * (generators.itemsize + 8),
        pdl=pdl,
    )

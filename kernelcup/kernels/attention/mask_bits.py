"""Packs a bool mask into the words that sm90_prefill.cu reads: one per row, tile of keys and lane.

In a wgmma accumulator, lane t of a row's four holds keys 8j + 2t and 8j + 2t + 1. Those are bits
2j and 2j + 1 of its word. Every head then reads an eighth of the bytes, and each lane only its own.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

KEYS = 128
_TILES_PER_PROGRAM = 16


@triton.jit(do_not_specialize=["q_len", "kv_len", "total"])
def _pack(
    mask: tl.tensor,
    words: tl.tensor,
    mask_strides: tl.tuple,
    q_len: int,
    kv_len: int,
    total: tl.int64,
    KEYS: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * TILES + tl.arange(0, TILES)[:, None]
    tiles_per_row = tl.cdiv(kv_len, KEYS)
    element, row = index // tiles_per_row // q_len, index // tiles_per_row % q_len
    column = tl.arange(0, KEYS)[None, :]
    key = index % tiles_per_row * KEYS + column
    offset = element * mask_strides[0] + row * mask_strides[1] + key * mask_strides[2]
    visible = tl.load(mask + offset, (index < total) & (key < kv_len), other=0) != 0
    bits = visible.to(tl.int32) << (column // 8 * 2 + column % 2)
    packed = tl.sum(tl.sum(tl.reshape(bits, (TILES, KEYS // 8, 4, 2)), 3), 1)
    tl.store(words + index * 4 + tl.arange(0, 4)[None, :], packed, index < total)


def mask_bits(mask: Tensor) -> Tensor:
    """int32 [B, Sq, tiles, 4], with the keys past the end hidden.

    An expanded axis stays expanded. Written out, a padding mask's bits could outgrow q, k and v.
    """
    batch, q_len = (mask.shape[axis] if mask.stride(axis) else 1 for axis in (0, 1))
    kv_len = mask.shape[2]
    words = mask.new_empty((batch, q_len, -(-kv_len // KEYS), 4), dtype=torch.int32)
    total = words.numel() // 4
    _pack[(-(-total // _TILES_PER_PROGRAM),)](
        mask, words, mask.stride(), q_len, kv_len, total, KEYS, _TILES_PER_PROGRAM
    )
    return words.expand(*mask.shape[:2], -1, -1)

"""Launches sy2sb.cu: scale·A = Q₁·B·Q₁ᵀ, with B a band of half-width 32."""

import math
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.sb2st import BAND
from kernelcup.kernels.eigensolver.sytrd import padded_order

_SOURCE = Path(__file__).with_name("sy2sb.cu")
_MAX_ABS = _SOURCE.parents[1] / "sytrd" / "max_abs.cu"
_THREADS, _STRIP, _BLOCK_FLOATS = 256, 4, BAND * BAND
_MOST_OWNERS, _MOST_OWNED = 128, 4  # CTAs that own blocks of rows, and the blocks of each
_SHARED_BYTES, _MAILBOX_FLOATS = 98_000, 3 * _BLOCK_FLOATS * (_MOST_OWNERS + 3) + 32


class BandReduction(NamedTuple):
    """`band[:, j, k]` is B[j + k, j]. The others are as in `sytrd.Reduction`."""

    band: Tensor
    reflectors: Tensor
    taus: Tensor
    scales: Tensor


def largest_batch(n: int) -> int:
    """That `reduce` takes on the current stream. A CTA fills an SM."""
    return jit.current_gpu().sm_count // -(-n // (BAND * _MOST_OWNED))


def reduce(a: Tensor, crowded: bool = False) -> BandReduction:
    """Reduces the lower triangles of contiguous fp32 `a`, each on an even share of the SMs.

    If `crowded`, it leaves most of them to other streams.
    """
    batch, n, _ = a.shape
    padded = padded_order(n)
    blocks, strips = padded // BAND, -(-padded // (_STRIP * BAND))
    ctas = min(jit.current_gpu().sm_count // batch, -(-blocks // 2) if crowded else 4 * blocks)
    sizes = (
        _MAILBOX_FLOATS,
        3 * _STRIP * strips * _BLOCK_FLOATS,
        padded * (BAND + 1),
        padded,
        1,
        1,
    )
    zeros = a.new_zeros(batch * sum(sizes)).split_with_sizes([batch * size for size in sizes])
    mailboxes, operands, band, taus, scales, magnitudes = zeros
    jit.load(_MAX_ABS, "max_abs").launch((batch, blocks), _THREADS, a, magnitudes, n)
    reflectors = a.new_zeros(batch, padded, padded)
    tiles = a.new_empty(batch, strips * (strips + 1) // 2, _STRIP * _STRIP * _BLOCK_FLOATS)
    most_terms = strips + min(ctas, math.isqrt(8 * ctas) + 2)
    terms = a.new_empty(batch, _STRIP * strips, most_terms, _BLOCK_FLOATS)
    owned = -(-blocks // min(ctas, _MOST_OWNERS))
    kernel = jit.load(_SOURCE, "sy2sb", OWNED=owned, SHARED_BYTES=_SHARED_BYTES)
    kernel.launch(
        (ctas, batch),
        _THREADS,
        *(a, magnitudes, scales, band, reflectors, taus),
        *(tiles, terms, operands, mailboxes, n, most_terms),
        shared=_SHARED_BYTES,
        cooperative=True,
    )
    return BandReduction(band.view(batch, padded, -1), reflectors, taus.view(batch, padded), scales)

"""Flash attention in Triton, with split keys: the kernel for whatever the others don't take.

A program takes a tile of rows and streams one range of the keys past it. The rows are the queries
of all the heads that share a key head, so grouped heads read K and V once. Where that leaves SMs
idle, as in decoding, the keys are split over more programs and combine.cu combines their results. A
range ends at its element's length, so the keys past it are never read.
"""

import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.attention.call import Call, Launcher
from kernelcup.kernels.attention.combine import with_combine
from kernelcup.kernels.attention.config import FlashConfig
from kernelcup.kernels.attention.tiles import key_limit, offset, tile_size
from kernelcup.kernels.triton_launch import bind

MAX_DIM = 256
MIN_SPLIT_KEYS = 256  # below this a split's start and end cost more than it saves
PROGRAMS_PER_SM = 4  # the keys are split until there are about this many
MIN_PADDED_QUERIES = 256  # from here on, a copy of an unaligned mask costs less than it saves
_VECTOR = 16  # bytes


@triton.jit(do_not_specialize=["q_len", "kv_len", "kv_heads", "splits", "split_keys"])
def _flash(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    mask: tl.tensor | None,
    lengths: tl.tensor | None,
    out: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    mask_strides: tl.tuple | None,
    mask_width: int | None,
    q_len: int,
    kv_len: int,
    kv_heads: int,
    splits: int,
    split_keys: int,
    scale: float,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
    SPLIT: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # Neighbouring programs share keys or, across heads, the same pages of memory.
    program, tiles = tl.program_id(0), tl.cdiv(q_len * GROUP, ROWS)
    tile, program = tiles - 1 - program % tiles, program // tiles
    kv_head, program = program % kv_heads, program // kv_heads
    split, element = program % splits, program // splits

    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    query, head = row // GROUP, kv_head * GROUP + row % GROUP
    column = tl.arange(0, COLUMNS)[None, :]
    in_q = (query < q_len) & (column < DIM)
    queries = tl.load(q + offset(q_strides, element, query, head) + column, in_q, other=0.0)

    start = tl.multiple_of(split * split_keys, KEYS)
    end = tl.minimum(key_limit(lengths, element, kv_len), start + split_keys)
    if CAUSAL:
        end = tl.minimum(end, (tile * ROWS + ROWS - 1) // GROUP + 1)

    # A finite start keeps a row that has seen no key yet free of inf - inf.
    largest = tl.full((ROWS, 1), -3e38, tl.float32)
    total = tl.zeros((ROWS, 1), tl.float32)
    result = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(start, end, KEYS):
        key = first + tl.arange(0, KEYS)
        in_kv = (key[:, None] < end) & (column < DIM)
        k_tile = k + offset(k_strides, element, key[:, None], kv_head) + column
        v_tile = v + offset(v_strides, element, key[:, None], kv_head) + column
        keys = tl.load(k_tile, in_kv, other=0.0)
        values = tl.load(v_tile, in_kv, other=0.0)

        visible = key[None, :] < end
        if CAUSAL:
            visible &= key[None, :] <= query
        if mask is not None:
            mask_tile = mask + offset(mask_strides, element, query, key[None, :])
            # Bounded by the mask's own sizes, so that rows of 16n bytes are loaded as vectors.
            in_mask = (key[None, :] < mask_width) & (query < q_len)
            visible &= tl.load(mask_tile, in_mask, other=0) != 0
        scores = tl.dot(queries, tl.trans(keys), input_precision="tf32x3")
        scores = tl.where(visible, scores * scale, float("-inf"))

        moved = tl.maximum(largest, tl.max(scores, 1, keep_dims=True))
        shrink, weights = tl.exp2(largest - moved), tl.exp2(scores - moved)
        total = total * shrink + tl.sum(weights, 1, keep_dims=True)
        result = tl.dot(weights.to(values.dtype), values, result * shrink, input_precision="tf32x3")
        largest = moved

    vector = (element.to(tl.int64) * q_len + query) * (kv_heads * GROUP) + head
    if SPLIT:
        part = out + (vector * splits + split) * (COLUMNS + 8)  # see partial.cuh
        tl.store(part + column, result, query < q_len)
        tl.store(part + COLUMNS, largest, query < q_len)
        tl.store(part + COLUMNS + 1, total, query < q_len)
    else:
        tl.store(out + vector * DIM + column, result / tl.where(total == 0, 1.0, total), in_q)


def choose_config(call: Call, gpu: Gpu) -> FlashConfig:
    dim, size = call.q.shape[3], call.q.element_size()
    if dim * size <= 256:
        return FlashConfig(rows=64, keys=64, warps=4, stages=2)
    if size == 4:
        return FlashConfig(rows=16, keys=16, warps=4, stages=2)
    if gpu.arch.wgmma:
        return FlashConfig(rows=128, keys=64, warps=8, stages=2)
    return FlashConfig(rows=64, keys=32, warps=4, stages=2)  # fits 99 KB of shared memory


def prepare(call: Call, gpu: Gpu, config: FlashConfig) -> Launcher:
    q, k, v, mask, _, causal = call[:6]
    pads = mask is not None and q.shape[1] >= MIN_PADDED_QUERIES and not _has_whole_vectors(mask)
    mask = _padded(mask) if pads and mask is not None else mask
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    if causal:
        kv_len = min(kv_len, q_len)
    group, columns = heads // kv_heads, tile_size(dim)
    rows = min(config.rows, tile_size(q_len * group))
    programs = batch * kv_heads * -(-q_len * group // rows)

    wanted = PROGRAMS_PER_SM * gpu.sm_count // programs
    # With this many keys, a split's partial results stay smaller than its K and V.
    enough_keys = 4 * q_len * group * columns // dim
    splits = max(1, min(wanted, kv_len // max(MIN_SPLIT_KEYS, enough_keys)))
    split_keys = -(-kv_len // (splits * config.keys)) * config.keys
    splits = -(-kv_len // split_keys)

    kernel = bind(
        _flash,
        programs * splits,
        q.stride()[:3],
        k.stride()[:3],
        v.stride()[:3],
        None if mask is None else mask.stride(),
        None if mask is None else mask.shape[2],
        q_len,
        kv_len,
        kv_heads,
        splits,
        split_keys,
        call.base2_scale,
        group,
        dim,
        causal,
        splits > 1,
        rows,
        config.keys,
        columns,
        num_warps=config.warps,
        num_stages=config.stages,
    )

    def attend(call: Call, target: Tensor) -> None:
        q, k, v, mask, kv_lengths = call[:5]
        kernel(q, k, v, _padded(mask) if pads and mask is not None else mask, kv_lengths, target)

    return with_combine(attend, q, splits, columns)


def _has_whole_vectors(mask: Tensor) -> bool:
    """Any other mask is loaded byte by byte, outside the pipeline, which can double the time."""
    batch, row, key = mask.stride()
    return key == 1 and (mask.data_ptr() | batch | row | mask.shape[2]) % _VECTOR == 0


def _padded(mask: Tensor) -> Tensor:
    """A copy with rows of whole vectors. An expanded axis stays expanded."""
    batch, q_len = (mask.shape[axis] if mask.stride(axis) else 1 for axis in (0, 1))
    width = mask.shape[2]
    padded = mask.new_empty(batch, q_len, width + -width % _VECTOR)
    padded[..., :width] = mask[:batch, :q_len]
    return padded.expand(*mask.shape[:2], -1)

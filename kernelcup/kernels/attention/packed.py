"""Attention over tiny sequences, where the whole problem of a key head fits one warp.

A flash tile would be mostly padding here. Instead each warp takes one key head of one batch element
with all the queries that share it, in one pass with no running softmax, and a program packs several
such warps. The kernel is bound by memory, so it reads no key past a length.
"""

import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.attention.call import Call, Launcher
from kernelcup.kernels.attention.tiles import key_limit, offset, tile_size
from kernelcup.kernels.triton_launch import bind

MAX_ROWS = 32
WARPS = 4  # of a program, each with a key head of its own
MAX_TILE_BYTES = 4096  # of Q, K or V: what one warp's registers hold with room to spare


@triton.jit(do_not_specialize=["q_len", "kv_len", "pairs"])
def _packed(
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
    q_len: int,
    kv_len: int,
    pairs: int,
    scale: float,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
    PACK: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # The last program's spare warps repeat the last pair, and store the same values.
    pair = tl.minimum(tl.program_id(0) * PACK + tl.arange(0, PACK), pairs - 1)[:, None, None]
    element, kv_head = pair // KV_HEADS, pair % KV_HEADS
    row = tl.arange(0, ROWS)[None, :, None]
    query, head = row // GROUP, kv_head * GROUP + row % GROUP
    column = tl.arange(0, COLUMNS)[None, None, :]
    key_down, key_across = tl.arange(0, KEYS)[None, :, None], tl.arange(0, KEYS)[None, None, :]

    end = key_limit(lengths, element, kv_len)
    in_q, in_kv = (query < q_len) & (column < DIM), (key_down < end) & (column < DIM)
    queries = tl.load(q + offset(q_strides, element, query, head) + column, in_q, other=0.0)
    keys = tl.load(k + offset(k_strides, element, key_down, kv_head) + column, in_kv, other=0.0)
    values = tl.load(v + offset(v_strides, element, key_down, kv_head) + column, in_kv, other=0.0)

    visible = key_across < end
    if CAUSAL:
        visible &= key_across <= query
    if mask is not None:
        mask_tile = mask + offset(mask_strides, element, query, key_across)
        visible = tl.load(mask_tile, visible & (query < q_len), other=0) != 0
    scores = tl.dot(queries, tl.trans(keys, 0, 2, 1), input_precision="tf32x3")
    scores = tl.where(visible, scores * scale, float("-inf"))

    weights = tl.exp2(scores - tl.maximum(tl.max(scores, 2, keep_dims=True), -3e38))
    total = tl.sum(weights, 2, keep_dims=True)
    result = tl.dot(weights.to(values.dtype), values, input_precision="tf32x3")
    vector = (element.to(tl.int64) * q_len + query) * (KV_HEADS * GROUP) + head
    tl.store(out + vector * DIM + column, result * (1 / tl.where(total == 0, 1.0, total)), in_q)


def accepts(call: Call) -> bool:
    _, q_len, heads, dim = call.q.shape
    _, kv_len, kv_heads, _ = call.k.shape
    rows = q_len * heads // kv_heads
    tile_bytes = tile_size(max(rows, kv_len)) * tile_size(dim) * call.q.element_size()
    return rows <= MAX_ROWS and tile_bytes <= MAX_TILE_BYTES


def prepare(call: Call, gpu: Gpu, config: None = None) -> Launcher:
    q, k, v, mask, _, causal = call[:6]
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    group, pairs = heads // kv_heads, batch * kv_heads
    kernel = bind(
        _packed,
        -(-pairs // WARPS),
        q.stride()[:3],
        k.stride()[:3],
        v.stride()[:3],
        None if mask is None else mask.stride(),
        q_len,
        kv_len,
        pairs,
        call.base2_scale,
        kv_heads,
        group,
        dim,
        causal,
        WARPS,
        tile_size(q_len * group),
        tile_size(kv_len),
        tile_size(dim),
        num_warps=WARPS,
    )

    def launch(call: Call) -> Tensor:
        out = call.q.new_empty(call.q.shape)
        kernel(*call[:5], out)
        return out

    return launch

"""The backward pass for one query against many keys, behind torch's flash forward pass.

cuDNN's can give NaN there (see through_torch.py), and flash's spends a whole tile of rows on one
query. Here a program streams a range of one key head's keys past the queries that share them, so
the pass reads K and V once and writes their gradients once.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.attention.call import Call, Launcher
from kernelcup.kernels.attention.tiles import tile_size
from kernelcup.kernels.dispatch import needs_operators
from kernelcup.kernels.triton_launch import bind

ROWS, KEYS = 16, 32
PROGRAMS_PER_SM = 4
MIN_KEY_ELEMENTS = 5 * 2**22  # With fewer, flash's backward pass keeps up with the host.

_flash_forward = torch.ops.aten._flash_attention_forward.default
_flash_backward = torch.ops.aten._flash_attention_backward.default


@triton.jit(
    do_not_specialize=["kv_len", "kv_heads", "splits", "split_keys"],
    do_not_specialize_on_alignment=["d_out"],
)
def _backward(
    d_out: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    logsumexp: tl.tensor,
    dq_parts: tl.tensor,
    dk: tl.tensor,
    dv: tl.tensor,
    kv_len: int,
    kv_heads: int,
    splits: int,
    split_keys: int,
    scale: float,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Every tensor is contiguous. dq_parts is [B, splits, Hq, D], and logsumexp [B, Hq]."""
    kv_head, part = tl.program_id(0) % kv_heads, (tl.program_id(0) // kv_heads).to(tl.int64)
    split, element = part % splits, part // splits
    row, column = tl.arange(0, ROWS), tl.arange(0, COLUMNS)[None, :]
    vector = (element * kv_heads + kv_head) * GROUP + row
    at, in_q = vector[:, None] * DIM + column, (row[:, None] < GROUP) & (column < DIM)
    queries, grads = tl.load(q + at, in_q, other=0.0), tl.load(d_out + at, in_q, other=0.0)
    delta = tl.sum(grads.to(tl.float32) * tl.load(out + at, in_q, other=0.0).to(tl.float32), 1)
    shift = tl.load(logsumexp + vector, row < GROUP, other=0.0)

    dq = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, split_keys, KEYS):
        key = split * split_keys + first + tl.arange(0, KEYS)[:, None]
        tile = ((element * kv_len + key) * kv_heads + kv_head) * DIM + column
        in_kv = (key < kv_len) & (column < DIM)
        keys, values = tl.load(k + tile, in_kv, other=0.0), tl.load(v + tile, in_kv, other=0.0)
        logits = tl.dot(keys, tl.trans(queries)) * scale - shift[None, :]
        weights = tl.exp(tl.where(key < kv_len, logits, float("-inf")))
        d_weights = tl.dot(values, tl.trans(grads))
        d_logits = (weights * (d_weights - delta[None, :])).to(keys.dtype)
        tl.store(dv + tile, tl.dot(weights.to(keys.dtype), grads), in_kv)
        tl.store(dk + tile, tl.dot(d_logits, queries) * scale, in_kv)
        dq = tl.dot(tl.trans(d_logits), keys, dq)
    heads = (part * kv_heads + kv_head) * GROUP + row[:, None]
    tl.store(dq_parts + heads * DIM + column, dq * scale, in_q)


def accepts(call: Call) -> bool:
    """Of the unmasked calls that flash attention takes."""
    q, k, v = call[:3]
    return (
        q.shape[1] == 1
        and q.shape[2] <= ROWS * k.shape[2]
        and k.numel() >= MIN_KEY_ELEMENTS
        and not (call.causal or call.dropout_p)
        and all(x.is_contiguous() for x in (q, k, v))
    )


def prepare_backward(call: Call, gpu: Gpu) -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
    """Takes the output's gradient, q, k, v, the output and its logsumexp; gives dq, dk and dv."""
    batch, _, heads, dim = call.q.shape
    _, kv_len, kv_heads, _ = call.k.shape
    wanted = max(1, PROGRAMS_PER_SM * gpu.sm_count // (batch * kv_heads))
    split_keys = -(-kv_len // (wanted * KEYS)) * KEYS
    splits = -(-kv_len // split_keys)
    sizes = kv_len, kv_heads, splits, split_keys
    constants = heads // kv_heads, dim, ROWS, KEYS, tile_size(dim)
    programs = batch * splits * kv_heads
    kernel = bind(_backward, programs, *sizes, call.logit_scale, *constants, num_stages=2)

    def backward(*tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        d_out, q, k, v, out, logsumexp = map(Tensor.contiguous, tensors)
        dq, dk, dv = (
            q.new_empty(batch, splits, heads, dim),
            torch.empty_like(k),
            torch.empty_like(v),
        )
        kernel(d_out, q, k, v, out, logsumexp, dq, dk, dv)
        return dq.sum(1, keepdim=True), dk, dv

    return backward


def prepare(call: Call, gpu: Gpu) -> Launcher:
    options = prepare_backward(call, gpu), call.k.shape[1], call.scale
    # Function.apply only adds to this what vmap and jvp need, and they never come here.
    apply = super(torch.autograd.Function, _Attention).apply
    return lambda call: apply(call.q, call.k, call.v, options)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, options: tuple[Any, ...]) -> Tensor:
        _, kv_len, scale = ctx.options = options
        saved = _flash_forward(q, k, v, None, None, 1, kv_len, 0.0, False, False, scale=scale)
        out, logsumexp, *ctx.random_state, _ = saved
        ctx.save_for_backward(q, k, v, out := out.contiguous(), logsumexp)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        ours, kv_len, scale = ctx.options
        if not needs_operators(d_out):
            return *ours(d_out, *ctx.saved_tensors), None
        rest = None, None, 1, kv_len, 0.0, False, *ctx.random_state
        return *_flash_backward(d_out, *ctx.saved_tensors, *rest, scale=scale), None

"""Chooses the kernel for a forward pass, by device, dtype, shape and alignment alone."""

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.attention import tuning
from kernelcup.kernels.attention.call import Call
from kernelcup.kernels.attention.decode import can_decode, decode
from kernelcup.kernels.attention.flash import MAX_DIM, flash
from kernelcup.kernels.attention.packed import can_pack, packed
from kernelcup.kernels.attention.prefill import can_prefill, prefill
from kernelcup.kernels.attention.through_torch import through_torch

MIN_PREFILL_QUERIES = 65  # fewer would leave the second warpgroup with nothing but padding


def forward(call: Call) -> Tensor:
    q, k = call.q, call.k
    if not (q.is_cuda and q.numel() and k.numel() and q.shape[3] <= MAX_DIM):
        return through_torch(call)
    if torch.version.hip or jit.device_limits(q.device).capability < (8, 0):
        return through_torch(call)
    if q.get_device() == torch.cuda.current_device():
        return on_kernels(call)
    with torch.cuda.device(q.device):
        return on_kernels(call)


def on_kernels(call: Call) -> Tensor:
    call = _with_unit_strides(call)
    _, q_len, _, dim = call.q.shape
    if can_pack(call):
        return packed(call)
    if can_decode(call):
        return decode(call, tuning.DECODE if call.kv_lengths is None else tuning.RAGGED_DECODE)
    if q_len >= MIN_PREFILL_QUERIES and can_prefill(call):
        return prefill(call)
    return flash(call, tuning.WIDE_FLASH if dim * call.q.element_size() > 256 else tuning.FLASH)


def _with_unit_strides(call: Call) -> Call:
    """Kernels take any strides but the last."""
    q, k, v, mask, kv_lengths, causal, scale = call
    q, k, v = [x if x.stride(3) == 1 else x.contiguous() for x in (q, k, v)]
    kv_lengths = None if kv_lengths is None else kv_lengths.contiguous()
    return Call(q, k, v, mask, kv_lengths, causal, scale)

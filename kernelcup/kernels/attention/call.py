"""The arguments of one attention call, and the checks that make them safe for a kernel."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
MAX_SEQUENCE = 1 << 30  # kernels index rows and keys, though not elements, with 32 bits


class Call(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None = None
    kv_lengths: Tensor | None = None
    causal: bool = False
    scale: float | None = None
    dropout_p: float = 0.0
    needs_grad: bool = False

    @property
    def logit_scale(self) -> float:
        return self.q.shape[3] ** -0.5 if self.scale is None else self.scale

    @property
    def base2_scale(self) -> float:
        """The scale for kernels, which exponentiate with exp2."""
        return self.logit_scale * math.log2(math.e)

    def elements(self, part: slice) -> "Call":
        """The same call on a part of the batch."""
        q, k, v, mask, kv_lengths = self[:5]
        mask, kv_lengths = (None if x is None else x[part] for x in (mask, kv_lengths))
        return Call(q[part], k[part], v[part], mask, kv_lengths, *self[5:])


Launcher = Callable[[Call], Tensor]
"""Runs any call whose tensors are laid out like those of the call it was prepared for."""


def _check_types(call: Call) -> None:
    for name, tensor in zip(("q", "k", "v", "mask", "kv_lengths"), call, strict=False):
        if not isinstance(tensor, Tensor) and (tensor is not None or name in ("q", "k", "v")):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if not (call.scale is None or isinstance(call.scale, int | float)):
        raise TypeError(f"scale must be a number or None, got {type(call.scale).__name__}")


def check(call: Call) -> None:
    _check_types(call)
    q, k, v, mask, kv_lengths, _, scale = call[:7]
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if tensor.ndim != 4:
            raise ValueError(
                f"{name} must have shape [batch, sequence, heads, dim], got {list(tensor.shape)}"
            )
    if q.dtype not in DTYPES:
        raise TypeError(f"q must be bfloat16, float16 or float32, got {q.dtype}")
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    device = q.device
    _expect("k", k, (batch, kv_len, kv_heads, dim), q.dtype, device)
    _expect("v", v, (batch, kv_len, kv_heads, dim), q.dtype, device)
    if kv_heads == 0 or heads % kv_heads:
        raise ValueError(f"k's heads must divide q's, got {kv_heads} and {heads}")
    if max(q_len * heads, kv_len) > MAX_SEQUENCE:
        raise ValueError(
            f"a batch element may have at most {MAX_SEQUENCE} keys and as many queries over all "
            f"heads, got {kv_len} and {q_len * heads}"
        )
    if mask is not None and kv_lengths is not None:
        raise ValueError("give at most one of mask and kv_lengths")
    if mask is not None:
        _expect("mask", mask, (batch, q_len, kv_len), torch.bool, device)
    if kv_lengths is not None:
        _expect("kv_lengths", kv_lengths, (batch,), torch.int32, device)
    if scale is not None and not math.isfinite(scale):
        raise ValueError(f"scale must be finite, got {scale!r}")


def _expect(
    name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> None:
    if tensor.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, got {tensor.dtype}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")
    if tensor.device != device:
        raise ValueError(f"{name} must be on q's device, {device}, got {tensor.device}")

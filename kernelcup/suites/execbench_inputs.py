"""Random inputs as SOL-ExecBench draws them: a tensor's name decides its distribution."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_RULES: dict[str, Callable[[Tensor], Tensor]] = {
    # Each turns a standard normal draw into the input.
    r".*norm\d*_weight": torch.ones_like,
    r".*norm\d*_bias": torch.zeros_like,
    r"(x|text|aspect_ratio|drop|attention)_mask": lambda x: (x > 0).to(x.dtype),
    r"cos|cos_cached|rope_cos": lambda x: x.clamp_(-math.pi, math.pi).cos_(),
    r"sin|sin_cached|rope_sin": lambda x: x.clamp_(-math.pi, math.pi).sin_(),
    r"(.*_)?(r?std|var|variance)\d*": lambda x: x.abs_().add_(0.1),
    r"A": lambda x: x.uniform_(-1, -0.001),
    r"A_log": lambda x: x.uniform_(-5, -1),
    r"A_cumsum": lambda x: x.uniform_(-0.1, 0).cumsum(-1),
    r"g": lambda x: x.uniform_(-5, 0),
    r"(attn|attention|routing)_weights": lambda x: x.softmax(-1),
}
_MATRIX = r"(weight|.*_(weights?|projs?|weight_matrix))\d*"
_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")


def dtype_of(spec: dict[str, Any]) -> torch.dtype:
    return getattr(torch, {"float4_e2m1": "float4_e2m1fn_x2"}.get(spec["dtype"], spec["dtype"]))


def plain(shape: list[int], dtype: torch.dtype, device: str) -> Tensor:
    if dtype == torch.float4_e2m1fn_x2:  # Two values to a byte.
        packed = [*shape[:-1], shape[-1] // 2]
        return torch.randint(256, packed, dtype=torch.uint8, device=device).view(dtype)
    if dtype.is_floating_point and dtype.itemsize == 1:
        return torch.randn(shape, device=device).clamp_(-2, 2).to(dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device=device)
    low, high = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
    return torch.randint(low, high, shape, dtype=dtype, device=device)


def by_name(name: str, description: str, normal: Tensor) -> Tensor | None:
    """None where neither the name nor the description says anything."""
    if not normal.is_floating_point() or normal.itemsize == 1:
        return None
    words = description.lower()
    is_square = normal.dim() > 1 and normal.shape[-1] == normal.shape[-2]
    said_causal = "attention mask" in words and "causal" in words
    if is_square and (said_causal or name in ("attention_mask", "causal_mask")):
        return normal.fill_(torch.finfo(normal.dtype).min).triu_(1)
    if name.endswith("_mask") and any(word in words for word in _BINARY):
        name = "x_mask"
    for pattern, rule in _RULES.items():
        if re.fullmatch(pattern, name):
            return rule(normal)
    if "softmax" in words and "output" in words:
        return normal.softmax(-1)
    if normal.dim() > 1 and re.fullmatch(_MATRIX, name):
        return normal.div_(math.sqrt(normal.shape[-1]))
    return None

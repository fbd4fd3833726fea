"""The public attention function."""

import torch
from torch import Tensor

from kernelcup.kernels.attention import through_torch
from kernelcup.kernels.attention.call import Call, check
from kernelcup.kernels.attention.operators import sdpa_operator
from kernelcup.kernels.attention.routing import attend
from kernelcup.kernels.dispatch import Configure, transforms_active


def sdpa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
    configure: Configure | None = None,
) -> Tensor:
    """softmax(scale · QKᵀ) · V, as a contiguous tensor of q's shape and dtype.

    Args:
        q: [B, Sq, Hq, D] in bf16, fp16 or fp32. Heads come after the sequence, unlike in torch.
        k, v: [B, Skv, Hkv, D], with Hkv dividing Hq.
        mask: bool [B, Sq, Skv]; True attends.
        kv_lengths: int32 [B], in place of `mask`: how many keys each batch element has. Values are
            clamped to [0, Skv], and what k and v hold past a length has no effect.
        causal: query i attends to keys 0 to i.
        scale: 1/√D unless given.
        dropout_p: the share of attention weights to drop.
        configure: takes the chosen kernel's config and returns the one to use, in eager calls.

    A row with nothing to attend to is zero. B may be any size, also one that depends on data under
    `torch.compile(fullgraph=True)`.
    """
    if not 0 <= dropout_p < 1:
        raise ValueError(f"dropout_p must be at least 0 and below 1, got {dropout_p}")
    causal = bool(causal)
    if torch.compiler.is_compiling():
        seed = torch.randint(1 << 62, (), device="cpu") if dropout_p else None
        return sdpa_operator(q, k, v, mask, kv_lengths, seed, causal, scale, dropout_p)

    if transforms_active():
        check(call := Call(q, k, v, mask, kv_lengths, causal, scale, dropout_p, needs_grad=True))
        return through_torch.prepare(call)(call)

    # Eager calls skip the operator: it costs host time, and its backward pass recomputes.
    needs_grad = torch.is_grad_enabled() and torch._C._any_requires_grad(q, k, v)
    return attend(Call(q, k, v, mask, kv_lengths, causal, scale, dropout_p, needs_grad), configure)

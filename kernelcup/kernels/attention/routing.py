"""Chooses the kernel for a call, by card, dtype, shape and alignment alone."""

from torch import Tensor

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.attention import decode, flash, packed, prefill, through_torch
from kernelcup.kernels.attention.call import Call, check
from kernelcup.kernels.dispatch import Dispatcher, Route, direct

MIN_PREFILL_QUERIES = 65  # fewer would leave the second warpgroup with nothing but padding
MAX_UNMASKED_FLASH_ROWS = 64  # with more, and no key to skip, torch's kernels are faster

_TORCH = Route("torch", through_torch.prepare)


def choose(call: Call, gpu: Gpu | None) -> Route:
    check(call)
    q, k, v, mask, kv_lengths = call[:5]
    _, q_len, heads, dim = q.shape
    if gpu is None or not gpu.arch.mma or call.dropout_p or call.needs_grad:
        return _TORCH
    if dim > flash.MAX_DIM or q.numel() == 0 or k.numel() == 0:
        return _TORCH
    if any(map(_is_strided, (q, k, v, kv_lengths))):
        return direct("copy, and choose again", _on_copies)
    if packed.accepts(call):
        return Route("packed", packed.prepare)
    if decode.accepts(call):
        return Route("decode", decode.prepare, decode.choose_config(call, gpu))
    if q_len >= MIN_PREFILL_QUERIES and prefill.accepts(call, gpu):
        return Route("prefill", prefill.prepare, prefill.choose_config(gpu))
    rows = q_len * heads // k.shape[2]
    if mask is None and kv_lengths is None and rows > MAX_UNMASKED_FLASH_ROWS and dim % 8 == 0:
        return _TORCH
    return Route("flash", flash.prepare, flash.choose_config(call, gpu))


attend: Dispatcher[Call, Tensor] = Dispatcher("sdpa", choose)


def _is_strided(x: Tensor | None) -> bool:
    """Kernels take any strides but the last."""
    return x is not None and x.stride(-1) != 1 and x.shape[-1] > 1


def _on_copies(call: Call) -> Tensor:
    q, k, v = (x.contiguous() if _is_strided(x) else x for x in call[:3])
    kv_lengths = None if call.kv_lengths is None else call.kv_lengths.contiguous()
    return attend(call._replace(q=q, k=k, v=v, kv_lengths=kv_lengths))

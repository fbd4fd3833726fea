"""Attention by torch's own back ends: for gradients, dropout, and what no kernel here takes.

A back end with a known fault is avoided by calling another one's operator. `sdpa_kernel` would do
that by switching flags for every thread of the process.
"""

import functools

import torch
from torch import Tensor
from torch._C._nn import scaled_dot_product_attention  # torch's, also under compat.patch_torch()
from torch.backends.cuda import SDPAParams, can_use_efficient_attention, can_use_flash_attention
from torch.nn.attention import SDPBackend

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.attention import single_query
from kernelcup.kernels.attention.call import Call, Launcher
from kernelcup.kernels.attention.keep_rows import keep_rows
from kernelcup.kernels.attention.mask_bias import ALIGNMENT, mask_bias
from kernelcup.kernels.dispatch import transforms_active

MAX_BATCH = 65_535  # flash and cuDNN put the batch on a 16-bit grid axis
MAX_MASK_ELEMENTS = 2**31 - 1  # the memory-efficient backward pass has 32-bit offsets into a mask
_CUDNN_TILE, _MAX_FLASH_DIM = 128, 256
# Of Q·Kᵀ, and of K. With fewer the host takes longer than the device, forward and backward.
MAX_SHORT_MULTIPLY_ADDS, _SHORT_KEY_ELEMENTS = 2**31, 2**25
_FLASH, _CUDNN = SDPBackend.FLASH_ATTENTION.value, SDPBackend.CUDNN_ATTENTION.value
_flash_forward = torch.ops.aten._flash_attention_forward.default


def prepare(call: Call, gpu: Gpu | None = None, config: None = None) -> Launcher:
    """The launcher gives a contiguous result that autograd can differentiate."""
    if call.q.numel() == 0 or call.k.numel() == 0:
        return _zeros
    if call.q.is_cuda and any(map(_is_misaligned, call[:3])):
        return functools.partial(_on_copies, gpu=gpu)
    attend: Launcher = _unmasked
    batch, q_len = call.q.shape[:2]
    size = MAX_BATCH
    if call.mask is not None or call.kv_lengths is not None:
        attend = functools.partial(_masked, gpu=gpu)
        rows = q_len if call.mask is not None or call.causal else 1
        size = max(1, min(size, _mask_rows(call) // rows))
    elif gpu and batch <= size and single_query.accepts(call) and _flash_takes(call):
        attend = _while_flash_is_enabled(single_query.prepare(call, gpu))
    elif _is_short(call) and _flash_takes(call):
        attend = _while_flash_is_enabled(_flash)
    elif _needs_no_care(call):
        attend = _as_it_is
    if batch <= size:
        return attend
    parts = [slice(first, first + size) for first in range(0, batch, size)]
    return lambda call: torch.cat([attend(call.elements(part)) for part in parts])


def _is_misaligned(x: Tensor) -> bool:
    """torch hands cuDNN rows that lie off a 16-byte boundary, and gets wrong results."""
    size = x.element_size()
    start = size * x.storage_offset() if transforms_active() else x.data_ptr()
    strides = () if x.is_contiguous() else x.stride()[:3]
    return start % 16 != 0 or any(size * stride % 16 for stride in strides)


def _on_copies(call: Call, gpu: Gpu | None) -> Tensor:
    q, k, v = (x.clone(memory_format=torch.contiguous_format) for x in call[:3])
    return prepare(call := call._replace(q=q, k=k, v=v), gpu)(call)


def _zeros(call: Call) -> Tensor:
    q, k, v = call[:3]
    # Empty sums are zero, and tie the result to all three inputs.
    return q.new_zeros(q.shape) + (q[:0].sum() + k[:0].sum() + v[:0].sum()).to(q.dtype)


def _mask_rows(call: Call) -> int:
    """How many rows of a mask one call of torch may get."""
    return MAX_MASK_ELEMENTS // (call.k.shape[1] + ALIGNMENT)


def _is_short(call: Call) -> bool:
    """Whether cuDNN's faster kernels would gain less than the host loses on the way to them."""
    q, k = call[:2]
    return k.numel() < _SHORT_KEY_ELEMENTS and q.numel() * k.shape[1] <= MAX_SHORT_MULTIPLY_ADDS


def _flash_takes(call: Call) -> bool:
    """Whether this unmasked call wants gradients, and can go to flash attention as it is."""
    q, k, v = call[:3]
    if not (call.needs_grad and q.is_cuda) or q.shape[3] % 8 or call.logit_scale <= 0:
        return False
    if transforms_active():
        return False
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    grouped = q.shape[1] != k.shape[1]
    return can_use_flash_attention(SDPAParams(q, k, v, None, call.dropout_p, call.causal, grouped))


def _while_flash_is_enabled(attend: Launcher) -> Launcher:
    """`sdpa_kernel` may switch it off after the launcher was prepared."""
    return lambda call: attend(call) if torch._C._get_flash_sdp_enabled() else _unmasked(call)


def _flash(call: Call) -> Tensor:
    """This operator takes our layout, which saves autograd four transposes."""
    q, k, v, _, _, causal, scale, p, _ = call
    out = _flash_forward(q, k, v, None, None, q.shape[1], k.shape[1], p, causal, False, scale=scale)
    return out[0].contiguous()


def _needs_no_care(call: Call) -> bool:
    """Whether any back end that torch may choose for this unmasked call is right and is fused."""
    q, k, v = call[:3]
    has_grouped_kernel = q.dtype != torch.float32 and q.shape[3] <= _MAX_FLASH_DIM
    return (
        call.logit_scale > 0
        and (q.shape[2] == k.shape[2] or has_grouped_kernel)
        and 0 not in q.stride() + k.stride() + v.stride()
        and _cudnn_is_safe(call, q.shape[1], masked=False)
    )


def _as_it_is(call: Call) -> Tensor:
    """`_unmasked` in the least host time."""
    if torch._C._is_any_autocast_enabled():
        return _unmasked(call)
    q, k, v, _, _, causal, scale, p, _ = call
    grouped = q.shape[2] != k.shape[2]
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    out = scaled_dot_product_attention(q, k, v, None, p, causal, scale=scale, enable_gqa=grouped)
    return out.transpose(1, 2).contiguous()


def _unmasked(call: Call) -> Tensor:
    return _attend(call, call.q, call.k, call.v, None, call.causal).contiguous()


def _masked(call: Call, gpu: Gpu | None) -> Tensor:
    q, k, v, mask, kv_lengths = call[:5]
    if kv_lengths is not None:
        mask = torch.arange(k.shape[1], device=q.device) < kv_lengths[:, None, None]
        # A cache may hold anything past its length, and a weight of zero does not cancel NaN.
        k, v = (keep_rows(x, mask[:, 0, :, None, None], gpu) for x in (k, v))
    assert mask is not None
    if call.causal:
        mask = mask.expand(-1, q.shape[1], -1)

    def attend_rows(q: Tensor, visible: Tensor, first_row: int) -> Tensor:
        q, bias, sees = mask_bias(q, visible, first_row if call.causal else None, gpu)
        return keep_rows(_attend(call, q, k, v, bias, False), sees, gpu)

    if mask.shape[1] <= (rows := _mask_rows(call)):
        return attend_rows(q, mask, 0).contiguous()
    firsts = range(0, q.shape[1], rows)
    parts = map(attend_rows, q.split(rows, 1), mask.split(rows, 1), firsts)
    return torch.cat(list(parts), 1).contiguous()


def _attend(
    call: Call, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, causal: bool
) -> Tensor:
    scale, p, grouped = call.scale, call.dropout_p, q.shape[2] != k.shape[2]
    if scale is not None and scale <= 0:
        q, scale = q * scale, 1.0  # Fused back ends scale after masking: -inf would turn to +inf.
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    arguments = q, k, v, bias, p, causal
    with torch._C._DisableAutocast():  # The result has q's dtype on every route.
        if transforms_active():  # vmap has no rule for asking which back end torch would choose.
            plain = torch._scaled_dot_product_attention_math
            out = plain(q, k, v, bias, p, causal, scale=scale, enable_gqa=grouped)[0]
            return out.transpose(1, 2)
        if q.is_cuda:
            choice = torch._fused_sdp_choice(*arguments, scale=scale, enable_gqa=grouped)
            is_safe = choice == _CUDNN and _cudnn_is_safe(call, q.shape[2], bias is not None)
            if choice != _FLASH and not is_safe:
                return _without_cudnn(*arguments, scale, call.needs_grad).transpose(1, 2)
        out = scaled_dot_product_attention(*arguments, scale=scale, enable_gqa=grouped)
    return out.transpose(1, 2)


def _cudnn_is_safe(call: Call, q_len: int, masked: bool) -> bool:
    """Its backward pass can score a tile's padding as 0, which overflows below logits of -88.

    pytorch/pytorch#196678 has that for half a tile of keys, NVIDIA/cudnn-frontend#1072 for a single
    query. Masks have met more faults, so they go there only in whole tiles.
    """
    kv_len = call.k.shape[1]
    if masked:
        return q_len % _CUDNN_TILE == kv_len % _CUDNN_TILE == 0
    if not call.needs_grad:
        return True
    padding_is_hidden = call.causal and q_len <= kv_len
    return q_len > 1 and (kv_len % _CUDNN_TILE != _CUDNN_TILE // 2 or padding_is_hidden)


def _without_cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    p: float,
    causal: bool,
    scale: float | None,
    needs_grad: bool,
) -> Tensor:
    _, heads, q_len, dim = q.shape
    group = heads // k.shape[1]
    if dim % 8 == 0 and can_use_flash_attention(SDPAParams(q, k, v, bias, p, causal, group > 1)):
        return torch._scaled_dot_product_flash_attention(q, k, v, p, causal, scale=scale)[0]
    # The memory-efficient back end does not know grouped heads, and misreads expanded ones
    # (pytorch/pytorch#191937).
    if group > 1:
        k, v = (x.repeat_interleave(group, dim=1) for x in (k, v))
    q, k, v = (x.contiguous() if 0 in x.stride() else x for x in (q, k, v))
    bias = None if bias is None else bias.expand(-1, heads, q_len, -1)
    if can_use_efficient_attention(SDPAParams(q, k, v, bias, p, causal, False)):
        efficient = torch._scaled_dot_product_efficient_attention
        return efficient(q, k, v, bias, needs_grad, p, causal, scale=scale)[0]
    return torch._scaled_dot_product_attention_math(q, k, v, bias, p, causal, scale=scale)[0]

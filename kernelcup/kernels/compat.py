"""Our kernels under the signatures of torch, flashinfer and vLLM, to stand in for theirs.

What we have no kernel for goes to torch, and so does a bad call, which then raises as torch does.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from kernelcup.kernels import jit, mxfp8
from kernelcup.kernels.attention import sdpa
from kernelcup.kernels.dispatch import transforms_active
from kernelcup.kernels.eigensolver import api as eigensolver
from kernelcup.kernels.moe.api import moe_align

__all__ = [
    "eigh",
    "eigvalsh",
    "mm_mxfp8",
    "moe_align_block_size",
    "patch_torch",
    "scaled_dot_product_attention",
]

_TORCH: Any = torch._C  # has torch's own functions, whatever `patch_torch` has replaced
_EighResult: Any = vars(torch.return_types)["linalg_eigh"]
_PLAIN = (Tensor, torch.nn.Parameter)
_EIGH_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_HALVES = (torch.bfloat16, torch.float16)
_MAX_HEAD_DIM = 128  # Above it torch is as fast.
# With fewer of both, the device is done within the 60 µs that our call takes the host.
_MIN_SCORES, _MIN_KEY_ELEMENTS = 2**28, 2**25
_FLASHINFER_BACKENDS = ("auto", "cutlass", "cute-dsl", "cudnn")


def _reachable(*tensors: Any) -> bool:
    """Whether these are dense tensors that our kernels can read, outside vmap and jvp."""
    return (
        all(type(x) in _PLAIN and x.layout == torch.strided and not x.is_nested for x in tensors)
        and jit.can_launch(tensors[0].device)
        and not transforms_active()
        and not torch.jit.is_tracing()
    )


def _solvable(a: Tensor, uplo: str, out: object) -> bool:
    return (
        out is None
        and uplo in ("L", "U", "l", "u")
        and _reachable(a)
        and a.dtype in _EIGH_DTYPES
        and a.ndim >= 2
        and a.shape[-1] == a.shape[-2]
        and a.numel() > 0
    )


def eigh(input: Tensor, UPLO: str = "L", *, out: Any = None) -> Any:
    """As `torch.linalg.eigh`. It waits for the device, to raise `LinAlgError` for a failure."""
    if not _solvable(input, UPLO, out):
        return _TORCH._linalg.linalg_eigh(input, UPLO, out=out)
    answer = eigensolver.eigh(input if UPLO in "Ll" else input.mH)
    return _EighResult(_checked(list(answer)))


def eigvalsh(input: Tensor, UPLO: str = "L", *, out: Tensor | None = None) -> Tensor:
    """As `torch.linalg.eigvalsh`, and raising as `eigh` does."""
    if not _solvable(input, UPLO, out):
        return _TORCH._linalg.linalg_eigvalsh(input, UPLO, out=out)
    return _checked([eigensolver.eigvalsh(input if UPLO in "Ll" else input.mH)])[0]


def _raise_for_nan(eigenvalues: Tensor) -> None:
    if eigenvalues.isnan().any():
        element = int(eigenvalues.isnan().any(-1).flatten().nonzero()[0])
        place = f"(Batch element {element}): " if eigenvalues.ndim > 1 else ""
        raise torch.linalg.LinAlgError(
            f"linalg.eigh: {place}The algorithm failed to converge because the input matrix is "
            "ill-conditioned or is not finite."
        )


def _checked(answer: list[Tensor]) -> list[Tensor]:
    if torch.compiler.is_compiling():
        return _check_operator(answer)
    _raise_for_nan(answer[0])
    return answer


@torch.library.custom_op(
    "kernelcup::check_eigh", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
def _check_operator(answer: list[Tensor]) -> list[Tensor]:
    """The answer passes through it, or the compiler would drop the check as dead code."""
    _raise_for_nan(answer[0])
    return [x.clone() for x in answer]


_check_operator.register_fake(lambda answer: [x.clone() for x in answer])
_check_operator.register_autograd(lambda ctx, gradients: gradients)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`: heads come before the sequence."""
    arguments = query, key, value, attn_mask, dropout_p, is_causal
    if _attendable(*arguments, scale, enable_gqa):
        q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
        mask = attn_mask
        if mask is not None:
            mask = mask.expand(q.shape[0], 1, q.shape[1], k.shape[1])[:, 0]
        return sdpa(q, k, v, mask=mask, causal=is_causal, scale=scale).transpose(1, 2)
    if (
        attn_mask is not None
        and type(attn_mask) not in _PLAIN
        and has_torch_function_unary(attn_mask)
    ):
        # torch's CausalBias knows the function by what torch.nn.functional holds now.
        public = F.scaled_dot_product_attention
        return handle_torch_function(
            public, arguments[:4], *arguments, scale=scale, enable_gqa=enable_gqa
        )
    return _TORCH._nn.scaled_dot_product_attention(*arguments, scale=scale, enable_gqa=enable_gqa)


def _attendable(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> bool:
    # The commonest reasons come first: a call that goes to torch should lose no time here.
    if dropout_p or type(q) not in _PLAIN or q.dtype not in _HALVES:
        return False
    if q.requires_grad and torch.is_grad_enabled():
        return False
    if type(k) not in _PLAIN or q.is_nested or k.is_nested or not q.ndim == k.ndim == 4:
        return False
    (batch, heads, q_len, dim), (_, kv_heads, kv_len, _) = q.shape, k.shape
    if batch * heads * q_len * kv_len < _MIN_SCORES and k.numel() < _MIN_KEY_ELEMENTS:
        return False
    if not 0 < dim <= _MAX_HEAD_DIM or not _reachable(q, k, v):
        return False
    if (k.requires_grad or v.requires_grad) and torch.is_grad_enabled():
        return False
    if mask is not None:
        if causal or not _reachable(mask) or mask.dtype != torch.bool or mask.device != q.device:
            return False
        sizes = zip(reversed(mask.shape), (kv_len, q_len, 1, batch), strict=False)
        if not 2 <= mask.ndim <= 4 or not all(size == 1 or size == full for size, full in sizes):
            return False
    return (
        q.dtype == k.dtype == v.dtype
        and q.device == k.device == v.device
        and k.shape == v.shape == (batch, kv_heads, kv_len, dim)
        and kv_heads > 0
        and (heads == kv_heads or (enable_gqa and heads % kv_heads == 0))
        and (scale is None or (isinstance(scale, float) and abs(scale) < float("inf")))
        and (not torch.is_autocast_enabled() or torch.get_autocast_dtype("cuda") == q.dtype)
        and torch._C._get_flash_sdp_enabled()  # `sdpa_kernel` counts ours as flash attention.
    )


def mm_mxfp8(
    a: Tensor,
    b: Tensor,
    a_descale: Tensor,
    b_descale: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    use_8x4_sf_layout: bool = False,
    backend: str = "auto",
) -> Tensor:
    """As `flashinfer.gemm.mm_mxfp8`. Its back ends differ in speed alone, and all mean `auto`."""
    if backend not in _FLASHINFER_BACKENDS:
        raise ValueError(
            f"backend must be one of {', '.join(_FLASHINFER_BACKENDS)}, not {backend!r} "
            "(trtllm takes shuffled weights, which we cannot read)"
        )
    if use_8x4_sf_layout and a_descale.ndim == 1:
        a_descale = _unswizzle_8x4(a_descale, *a.shape)
    product = mxfp8.mm_mxfp8(a, b, a_descale, b_descale, out_dtype=out_dtype)
    if out is None:
        return product
    if (out.shape, out.dtype, out.device) != (product.shape, out_dtype, a.device):
        raise ValueError(
            f"out must be {out_dtype} {list(product.shape)} on {a.device}, "
            f"not {out.dtype} {list(out.shape)} on {out.device}"
        )
    return out.copy_(product)


def _unswizzle_8x4(scale: Tensor, rows: int, k: int) -> Tensor:
    """From tiles of 8 rows by 4 blocks, which run along K, to plain scales."""
    down, across = (rows + 7) // 8, (k + 127) // 128
    if scale.numel() != (length := 32 * down * across):
        raise ValueError(f"a_descale in the 8x4 layout has {length} bytes, not {scale.numel()}")
    tiles = scale.view(torch.uint8).reshape(down, across, 8, 4)
    return tiles.transpose(1, 2).reshape(8 * down, 4 * across)[:rows, : k // 32]


def moe_align_block_size(
    topk_ids: Tensor,
    block_size: int,
    num_experts: int,
    expert_map: Tensor | None = None,
    pad_sorted_ids: bool = False,
    ignore_invalid_experts: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """As vLLM's function of this name: `block_size` comes before `num_experts`."""
    if topk_ids.is_floating_point():
        raise TypeError(f"topk_ids must hold integers, not {topk_ids.dtype}")
    ids, n = topk_ids, topk_ids.numel()
    if ids.dtype != torch.int32:
        ids = ids.long().clamp(-1, num_experts).int()
    if expert_map is not None and ignore_invalid_experts:
        ids = _mapped(ids, expert_map)
    sorted_ids, expert_ids, total = moe_align(
        ids if ids.ndim == 2 else ids.reshape(1, n), num_experts, block_size
    )
    if n < num_experts:  # There cannot be more blocks than ids.
        sorted_ids, expert_ids = sorted_ids[: n * block_size], expert_ids[:n]
    elif pad_sorted_ids and (missing := -len(sorted_ids) % block_size):
        sorted_ids = F.pad(sorted_ids, (0, missing), value=n)
    if expert_map is not None and not ignore_invalid_experts:
        expert_ids = _mapped(expert_ids, expert_map)
    return sorted_ids, expert_ids, total


def _mapped(experts: Tensor, expert_map: Tensor) -> Tensor:
    """Anything that is no expert becomes -1."""
    inside = experts.clamp(0, len(expert_map) - 1)
    return expert_map[inside].int().where(inside == experts, -1)


_REPLACEMENTS = (
    (torch.linalg, eigh),
    (torch.linalg, eigvalsh),
    (F, scaled_dot_product_attention),
)


class patch_torch:
    """Puts the three torch functions above in place: for good, or for a `with` block.

    A module that has already run `from torch.linalg import eigh` keeps torch's.
    """

    def __init__(self) -> None:
        self._replaced = [getattr(module, ours.__name__) for module, ours in _REPLACEMENTS]
        for (module, ours), theirs in zip(_REPLACEMENTS, self._replaced, strict=True):
            # TorchScript then compiles the name to torch's operator, as it did before.
            torch.jit._builtins._register_builtin(ours, torch.jit._builtins._find_builtin(theirs))
            setattr(module, ours.__name__, ours)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for (module, ours), theirs in zip(_REPLACEMENTS, self._replaced, strict=True):
            setattr(module, ours.__name__, theirs)

"""`mm_mxfp8`, and how it chooses a back end."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch

from kernelcup.kernels.mxfp8 import blackwell, dense, fold, stream, widen
from kernelcup.kernels.mxfp8.product import Operands, Product, arrange, describe, new_output

# Where one back end overtakes another on an H100.
_STREAM_MAX_M = 16
_FOLD_MIN_M_AND_N, _FOLD_MIN_K = 768, 1024


@dataclass(frozen=True)
class _Cards:
    name: str
    oldest: tuple[int, int]
    newest: tuple[int, int] = (999, 0)


_FP8_CARDS = _Cards("sm_89 or later", (8, 9))
_HOPPER = _Cards("sm_90", (9, 0), (9, 0))
_BLACKWELL = _Cards("sm_100 or later", (10, 0))


@dataclass(frozen=True)
class _Backend:
    multiply: Callable[[Product, Operands], torch.Tensor]
    cards: _Cards | None
    shape_refusal: Callable[[Product], str | None] = lambda product: None
    # False where it would work, but one further down the list is faster.
    suits: Callable[[Product], bool] = lambda product: True

    def refusal(self, product: Product) -> str | None:
        if cards := self.cards:
            if product.card is None:
                return f"needs an NVIDIA GPU ({cards.name}), not {product.device}"
            if not cards.oldest <= (capability := product.card.capability) <= cards.newest:
                return f"needs {cards.name}, not sm_{capability[0]}{capability[1]}"
        return self.shape_refusal(product)


def _k_at_most(limit: int) -> Callable[[Product], str | None]:
    return lambda p: f"needs K to be at most {limit}, not {p.k}" if p.k > limit else None


# In the order of preference.
_BACKENDS = {
    "cublaslt": _Backend(blackwell.multiply_with_cublaslt, _BLACKWELL, blackwell.cublaslt_refusal),
    "cudnn": _Backend(blackwell.multiply_with_cudnn, _BLACKWELL, blackwell.cudnn_refusal),
    "stream": _Backend(
        stream.multiply, _FP8_CARDS, _k_at_most(stream.MAX_K), suits=lambda p: p.m <= _STREAM_MAX_M
    ),
    "fold": _Backend(
        fold.multiply,
        _HOPPER,
        _k_at_most(fold.MAX_K),
        suits=lambda p: min(p.m, p.n) >= _FOLD_MIN_M_AND_N and p.k >= _FOLD_MIN_K,
    ),
    "widen": _Backend(widen.multiply, _HOPPER),
    "cublas": _Backend(dense.multiply_with_cublas, _FP8_CARDS),
    "torch": _Backend(dense.multiply_with_torch, None),
}


def refusals(product: Product) -> dict[str, str | None]:
    ranked = sorted(_BACKENDS.items(), key=lambda item: not item[1].suits(product))
    return {name: backend.refusal(product) for name, backend in ranked}


@functools.lru_cache(maxsize=1024)
def choose(product: Product, name: str) -> str:
    if name == "auto":
        suitable = (item for item in _BACKENDS.items() if item[1].suits(product))
        return next(name for name, backend in suitable if not backend.refusal(product))
    if name not in _BACKENDS:
        raise ValueError(f"backend must be auto or one of {', '.join(_BACKENDS)}, not {name!r}")
    if reason := _BACKENDS[name].refusal(product):
        raise ValueError(f"backend {name!r} {reason}")
    return name


def backends(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
) -> dict[str, str | None]:
    """For each back end, why it would refuse this call, or None. `auto` takes the first None."""
    return refusals(describe(Operands(a, b, a_scale, b_scale), out_dtype))


def mm_mxfp8(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    backend: str = "auto",
) -> torch.Tensor:
    """The product [M, N] of e4m3 `a` [M, K] and `b` [K, N] under their block scales.

    A scale is flat and swizzled, or plain: [M, K/32] for `a` and [K/32, N] for `b`. The call copies
    nothing when the scales are swizzled, `a` is row-major and `b` is column-major.
    """
    given = Operands(a, b, a_scale, b_scale)
    product = describe(given, out_dtype)
    chosen = _BACKENDS[choose(product, backend)]
    if 0 in product[:3]:
        return new_output(product).zero_()
    with torch.cuda.device(product.device.index if a.is_cuda else -1):
        return chosen.multiply(product, arrange(given))

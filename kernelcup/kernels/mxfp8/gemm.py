"""`mm_mxfp8`, and how it chooses a back end."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.mxfp8 import blackwell, dense, fold, stream, widen
from kernelcup.kernels.mxfp8.product import (
    Multiply,
    Operands,
    Product,
    arrange,
    describe,
    output_allocator,
)

_REMEMBERED_CALLS = 1024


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
    prepare: Callable[[Product], Multiply]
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


def _unprepared(
    multiply: Callable[[Product, Operands], torch.Tensor],
) -> Callable[[Product], Multiply]:
    return lambda product: functools.partial(multiply, product)


def _is_thin(product: Product) -> bool:
    return product.m <= 16 or product.n <= 64


def _folding_pays(product: Product) -> bool:
    # It costs in proportion to M + N, and saves in proportion to M·N.
    return product.m * product.n >= 640 * (product.m + product.n) and product.k >= 1024


# In the order of preference. The thresholds were measured on Hopper.
_BACKENDS = {
    "cublaslt": _Backend(
        _unprepared(blackwell.multiply_with_cublaslt), _BLACKWELL, blackwell.cublaslt_refusal
    ),
    "cudnn": _Backend(
        _unprepared(blackwell.multiply_with_cudnn), _BLACKWELL, blackwell.cudnn_refusal
    ),
    "stream": _Backend(stream.prepare, _FP8_CARDS, _k_at_most(stream.MAX_K), _is_thin),
    "fold": _Backend(fold.prepare, _HOPPER, _k_at_most(fold.MAX_K), _folding_pays),
    "widen": _Backend(widen.prepare, _HOPPER, suits=widen.scratch_is_modest),
    "cublas": _Backend(_unprepared(dense.multiply_with_cublas), _FP8_CARDS),
    "torch": _Backend(_unprepared(dense.multiply_with_torch), None),
}
_prepared: dict[tuple[object, ...], Multiply] = {}


def refusals(product: Product) -> dict[str, str | None]:
    ranked = sorted(_BACKENDS.items(), key=lambda item: not item[1].suits(product))
    return {name: backend.refusal(product) for name, backend in ranked}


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
    layouts = [
        (x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16)
        for x in given
        if isinstance(x, torch.Tensor)
    ]
    if len(layouts) < len(given):
        describe(given, out_dtype)  # raises, with the operand's name
    device = a.device
    if a.is_cuda and device.index != torch._C._cuda_getDevice():
        with torch.cuda.device(device):
            return mm_mxfp8(*given, out_dtype=out_dtype, backend=backend)
    key = (*layouts, out_dtype, backend, jit.can_launch(device) and jit.device_limits(device))
    if (multiply := _prepared.get(key)) is None:
        if len(_prepared) >= _REMEMBERED_CALLS:
            _prepared.clear()
        multiply = _prepared[key] = _prepare(given, out_dtype, backend)
    return multiply(given)


def _prepare(given: Operands, out_dtype: torch.dtype, backend: str) -> Multiply:
    """What serves every call whose operands are laid out like these."""
    product = describe(given, out_dtype)
    chosen = _BACKENDS[choose(product, backend)]
    if 0 in product[:3]:
        return lambda operands: output_allocator(product)().zero_()
    multiply = chosen.prepare(product)
    if all(map(operator.is_, arrange(given), given)):
        return multiply
    return lambda operands: multiply(arrange(operands))

"""The back ends of `mm_mxfp8`, and how it chooses one."""

import functools
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.dispatch import Dispatcher, Route
from kernelcup.kernels.mxfp8 import blackwell, dense, fold, stream, widen
from kernelcup.kernels.mxfp8.descriptor import (
    Call,
    GemmDesc,
    Launcher,
    arrange,
    describe,
    output_allocator,
)


class _Needs(NamedTuple):
    feature: str  # a field of Arch
    cards: str


_MMA = _Needs("mma", "sm_80 or later")
_WGMMA = _Needs("wgmma", "sm_90")
_BLOCK_SCALED_MMA = _Needs("block_scaled_mma", "sm_100 or later")


@dataclass(frozen=True)
class _Backend:
    prepare: Callable[[GemmDesc, Any], Launcher]  # takes its own kind of config
    needs: _Needs | None
    own_refusal: Callable[[GemmDesc], str | None] = lambda desc: None
    # False where it would work, but one further down the list is faster.
    suits: Callable[[GemmDesc], bool] = lambda desc: True
    choose_config: Callable[[GemmDesc], Hashable] = lambda desc: None

    def refusal(self, desc: GemmDesc) -> str | None:
        if needs := self.needs:
            if desc.gpu is None:
                return f"needs an NVIDIA GPU ({needs.cards}), not {desc.device}"
            if not getattr(desc.gpu.arch, needs.feature):
                return f"needs {needs.cards}, not {desc.gpu.arch}"
        return self.own_refusal(desc)


def _k_at_most(limit: int) -> Callable[[GemmDesc], str | None]:
    return lambda desc: f"needs K to be at most {limit}, not {desc.k}" if desc.k > limit else None


def _plain(run: Callable[[GemmDesc, Call], Tensor]) -> Callable[[GemmDesc, None], Launcher]:
    return lambda desc, config: functools.partial(run, desc)


def _is_skinny(desc: GemmDesc) -> bool:
    return desc.m <= 16 or desc.n <= 64


# In the order of preference. The thresholds were measured on Hopper.
_BACKENDS = {
    "cublaslt": _Backend(
        _plain(blackwell.multiply_with_cublaslt), _BLOCK_SCALED_MMA, blackwell.cublaslt_refusal
    ),
    "cudnn": _Backend(
        _plain(blackwell.multiply_with_cudnn), _BLOCK_SCALED_MMA, blackwell.cudnn_refusal
    ),
    "stream": _Backend(
        stream.prepare, _MMA, _k_at_most(stream.MAX_K), _is_skinny, stream.choose_config
    ),
    "widen": _Backend(
        widen.prepare, _WGMMA, suits=widen.scratch_is_modest, choose_config=widen.choose_config
    ),
    "cublas": _Backend(_plain(dense.multiply_with_cublas), _MMA),
    "torch": _Backend(_plain(dense.multiply_with_torch), None),
    # Only by name: the short sums of the FP8 tensor cores are too coarse for some inputs.
    "fold": _Backend(fold.prepare, _WGMMA, _k_at_most(fold.MAX_K), lambda desc: False),
}


def refusals(desc: GemmDesc) -> dict[str, str | None]:
    ranked = sorted(_BACKENDS.items(), key=lambda item: not item[1].suits(desc))
    return {name: backend.refusal(desc) for name, backend in ranked}


def choose_backend(desc: GemmDesc, name: str) -> str:
    if name == "auto":
        suitable = (item for item in _BACKENDS.items() if item[1].suits(desc))
        return next(name for name, backend in suitable if not backend.refusal(desc))
    if name not in tuple(_BACKENDS):
        raise ValueError(f"backend must be auto or one of {', '.join(_BACKENDS)}, not {name!r}")
    if reason := _BACKENDS[name].refusal(desc):
        raise ValueError(f"backend {name!r} {reason}")
    return name


def choose(call: Call, gpu: Gpu | None) -> Route:
    desc = describe(call, gpu)
    backend = _BACKENDS[name := choose_backend(desc, call.backend)]
    if 0 in desc[:3]:
        return Route("zeros", lambda *_: lambda call: output_allocator(desc)().zero_())

    def prepare(call: Call, gpu: Gpu | None, config: Hashable) -> Launcher:
        launch = backend.prepare(desc, config)
        is_arranged = all(map(operator.is_, arrange(call), call))
        return launch if is_arranged else lambda call: launch(arrange(call))

    return Route(name, prepare, backend.choose_config(desc))


multiply: Dispatcher[Call, Tensor] = Dispatcher("mm_mxfp8", choose)

"""How a library function gets from a call to a launch: describe, choose, prepare.

A call is a named tuple of the function's arguments. It is described by the layouts of its tensors,
its other values, and the part of the GPU that its stream can use. Checking, choosing and preparing
take the host longer than a small kernel runs, so they are done once for each description.
"""

import os
import sys
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu

Call = TypeVar("Call", bound=tuple[Any, ...])
Result = TypeVar("Result")

Configure = Callable[[Any], Any]
"""Given the library's config for a call, returns the one to use. It is asked in every call."""

_MAX_DESCRIPTIONS = 1024


class Route(NamedTuple):
    """A back end, and the config that it would choose."""

    name: str
    # (call, gpu, config) → a launcher for any call of that description. It keeps no tensor.
    prepare: Callable[..., Callable[[Any], Any]]
    config: Hashable = None


def direct(name: str, run: Callable[[Any], Any]) -> Route:
    """A route with nothing to prepare."""
    return Route(name, lambda call, gpu, config: run)


class Dispatcher(Generic[Call, Result]):
    """Runs calls on the device of their first argument.

    `choose(call, gpu)` refuses a bad call and names the route of a good one, from nothing but its
    description. `gpu` is None where kernels cannot be launched.
    """

    def __init__(self, function: str, choose: Callable[[Call, Gpu | None], Route]) -> None:
        self._function, self._choose = function, choose
        self._routes: dict[Hashable, tuple[Route, dict[Hashable, Callable[[Call], Result]]]] = {}

    def __call__(self, call: Call, configure: Configure | None = None) -> Result:
        if not isinstance(call[0], Tensor):
            self._choose(call, None)  # raises, with the argument's name
        device = call[0].device
        if call[0].is_cuda and device.index != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self(call, configure)
        gpu = jit.current_gpu(device) if jit.can_launch(device) else None
        layouts = [
            (x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16)
            if isinstance(x, Tensor)
            else (x, type(x))  # 4.0 equals 4
            for x in call
        ]
        key: Any = (gpu, *layouts)
        try:
            known = self._routes[key]
        except (KeyError, TypeError):  # `choose` refuses what cannot be hashed, such as a list.
            known = None
        if known is None:
            if len(self._routes) >= _MAX_DESCRIPTIONS:
                self._routes.clear()
            known = self._routes[key] = self._choose(call, gpu), {}
        route, launchers = known
        config = route.config
        if configure is not None and config is not None:
            config = configure(config)
        if (launch := launchers.get(config)) is None:
            log_route(self._function, call, gpu, route.name, config)
            launch = launchers[config] = route.prepare(call, gpu, config)
        return launch(call)


def transforms_active() -> bool:
    """Under vmap, grad and jvp, tensors have no address, or tangents that a kernel would drop."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def needs_operators(grad: Tensor) -> bool:
    """Whether a backward pass is under vmap or `create_graph`, which cannot see into a kernel."""
    is_batched = transforms_active() or torch._C._functorch.is_legacy_batchedtensor(grad)
    return is_batched or torch.is_grad_enabled()


def log_route(
    function: str, call: tuple[Any, ...], gpu: Gpu | None, route: str, config: object = None
) -> None:
    """With KERNELCUP_LOG=routes, prints a choice to stderr."""
    if "routes" in os.environ.get("KERNELCUP_LOG", "").split(","):
        arguments = ", ".join(map(_brief, call))
        chosen = route if config is None else f"{route}, {config}"
        place = gpu or call[0].device
        sys.stderr.write(f"kernelcup: {function}({arguments}) on {place}: {chosen}\n")


def _brief(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return repr(value)

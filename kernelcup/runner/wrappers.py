"""What the runner wraps `custom_kernel` in, for `tune` and for NVIDIA's tools."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch

from kernelcup.tuning import Setting, Space, device_label

Kernel = Callable[[Any], Any]


class _Asked(BaseException):
    """Ends a call at its `choose`: the default setting may be one that crashes."""


class SpaceFinder:
    """Finds the first space that a call asks."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._asked: tuple[Any, ...] = ()

    def __call__(self, data: Any) -> None:
        Space._tuner = self._interrupt
        try:
            self._kernel(data)
        except _Asked as asked:
            self._asked = asked.args

    def findings(self) -> dict[str, Any] | None:
        if not self._asked:
            return None
        space, label, default = self._asked
        settings = itertools.product(*space.values.values())
        legal = (space.allows(dict(zip(space.values, each, strict=True))) for each in settings)
        return {
            "device": device_label(),
            "label": label,
            "values": space.values,
            "default": default,
            "legal": "".join("01"[allowed] for allowed in legal),
        }

    @staticmethod
    def _interrupt(space: Space, label: str, default: Setting) -> Setting:
        raise _Asked(space, label, default)


class Candidate:
    """Answers `choose` with one setting."""

    def __init__(self, kernel: Kernel, label: str, setting: Setting) -> None:
        self._kernel, self._label, self._setting = kernel, label, setting
        self._was_asked = False
        Space._tuner = self._choose

    def __call__(self, data: Any) -> Any:
        output = self._kernel(data)
        if not self._was_asked:
            raise RuntimeError("the call did not ask `choose`; cache by the setting, not the key")
        return output

    def _choose(self, space: Space, label: str, default: Setting) -> Setting:
        self._was_asked |= label == self._label
        return self._setting if label == self._label else default


def counted(kernel: Kernel) -> Kernel:
    """For Nsight Compute, which is to see one call, after another has compiled everything."""

    def call(data: Any) -> Any:
        kernel(copy.deepcopy(data))
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            output = kernel(data)
            torch.cuda.synchronize()
        return output

    return call


def fenced(kernel: Kernel) -> Kernel:
    """The judge packs all inputs into one allocation, where an overrun would go unseen."""
    return lambda data: kernel(copy.deepcopy(data))

"""GPU kernels: the library behind our entries. Each function is imported at its first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelcup.kernels.attention.api import sdpa
    from kernelcup.kernels.eigensolver.api import eigh, eigh_many, eigvalsh
    from kernelcup.kernels.moe.api import moe_align
    from kernelcup.kernels.mxfp8.api import mm_mxfp8

__all__ = ["eigh", "eigh_many", "eigvalsh", "mm_mxfp8", "moe_align", "sdpa"]

_MODULES = {
    "eigh": "eigensolver.api",
    "eigh_many": "eigensolver.api",
    "eigvalsh": "eigensolver.api",
    "mm_mxfp8": "mxfp8.api",
    "moe_align": "moe.api",
    "sdpa": "attention.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]

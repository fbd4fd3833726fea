"""Launches a Triton kernel with little host time, held to KERNELCUP_TARGET."""

from collections.abc import Callable
from typing import Any

import torch

from kernelcup.kernels import jit


def bind(kernel: Any, programs: int, *fixed: Any, **options: Any) -> Callable[..., None]:
    """Fix a Triton kernel's last arguments. The others are tensors of constant layout, or None.

    Calls after the first go straight to the compiled kernel's launcher, as torch's own compiler
    does. That skips Triton's search for the kernel, its hooks and its checks of each pointer.
    """
    compiled: Any = None

    def launch(*tensors: torch.Tensor | None) -> None:
        nonlocal compiled
        if compiled is None:  # It stays None in Triton's interpreter.
            compiled = run(kernel, (programs,), *tensors, *fixed, **options)
            return
        stream = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
        code, no_hooks = (compiled.function, compiled.packed_metadata), (None, None, None)
        pointers = [None if x is None else x.data_ptr() for x in tensors]
        compiled.run(programs, 1, 1, stream, *code, *no_hooks, *pointers, *fixed)

    return launch


def run(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> Any:
    """`kernel[grid](*args, **options)`, which raises if the target could not launch it."""
    arch = jit.current_gpu().arch
    if arch.host is not None:
        # Triton would use the host's wgmma for any target that it compiles for as sm_90.
        options["arch"] = f"sm{min(arch.number, 89)}"
        shared = kernel.warmup(*args, grid=grid, **options).metadata.shared
        if shared > arch.shared_per_block:
            raise jit.CudaError(f"{kernel.__name__}: {arch} lacks {shared} bytes of shared memory")
    return kernel[grid](*args, **options)

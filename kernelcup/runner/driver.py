"""The CUDA driver's calls, with errors as exceptions."""

from typing import Any

from cuda.bindings import driver as cu

DEFAULT_STREAM = cu.CUstream(0)


class CudaError(RuntimeError):
    pass


def checked(returned: tuple[Any, ...]) -> Any:
    """Takes the (status, value) or (status,) that cuda-bindings returns, and gives the value."""
    status = returned[0]
    if status:
        text = cu.cuGetErrorString(status)[1] or b"unknown error"
        raise CudaError(f"CUDA error: {text.decode()} ({status.name})")
    return returned[-1]

"""cuSOLVER's two batched symmetric eigensolvers, called in the library that comes with torch.

Both take fp32 CUDA matrices [batch, n, n], read the lower triangle, and return (L, Q) on the
current stream. Waiting for `info` would cost more than a small solve, so it is checked on the
device: a matrix that cuSOLVER reports as unconverged gets NaN for its eigenvalues. (In CUDA 13.0
syevjBatched reports nothing when it runs out of sweeps.)
"""

import ctypes
import functools
import threading
from ctypes import byref, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

JACOBI_TOLERANCE = 1e-5
JACOBI_SWEEPS = 30

# cuSOLVER counts a batch's elements in int32, and refuses batches from about 32,000 matrices.
_MAX_ELEMENTS = 2**31 - 1
_MAX_BATCH = 16384

# Values of cusolverEigMode_t, cublasFillMode_t and cudaDataType.
_WITH_VECTORS, _LOWER, _UPPER, _FP32 = 1, 0, 1, 0

_JACOBI_HEAD = [c_void_p, c_int, c_int, c_int, c_void_p, c_int, c_void_p]
_SYEV_HEAD = [c_void_p, c_void_p, c_int, c_int, c_int64, c_int, c_void_p, c_int64]
_SYEV_HEAD += [c_int, c_void_p, c_int]
_SIGNATURES: dict[str, list[Any]] = {
    "Create": [c_void_p],
    "CreateParams": [c_void_p],
    "CreateSyevjInfo": [c_void_p],
    "SetStream": [c_void_p, c_void_p],
    "XsyevjSetTolerance": [c_void_p, c_double],
    "XsyevjSetMaxSweeps": [c_void_p, c_int],
    "SsyevjBatched_bufferSize": [*_JACOBI_HEAD, c_void_p, c_void_p, c_int],
    "SsyevjBatched": [*_JACOBI_HEAD, c_void_p, c_int, c_void_p, c_void_p, c_int],
    "XsyevBatched_bufferSize": [*_SYEV_HEAD, c_void_p, c_void_p, c_int64],
    "XsyevBatched": [*_SYEV_HEAD, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_int64],
}


def syevj_batched(a: Tensor, tolerance: float = JACOBI_TOLERANCE) -> tuple[Tensor, Tensor]:
    """Jacobi's method: cuSOLVER's faster solver up to n = 32."""
    # The lower triangle of a row-major matrix is the upper one of its column-major reading.
    return _solve(a.clone(memory_format=torch.contiguous_format), _Solver.jacobi, tolerance)


def xsyev_batched(a: Tensor) -> tuple[Tensor, Tensor]:
    """Tridiagonalisation, then divide and conquer."""
    return _solve(a.mT.clone(memory_format=torch.contiguous_format), _Solver.syev)


def _solve(work: Tensor, method: Any, *options: float) -> tuple[Tensor, Tensor]:
    if not work.is_cuda or work.dtype != torch.float32:
        raise TypeError(f"cuSOLVER needs fp32 on a GPU, not {work.dtype} on {work.device}")
    batch, n, _ = work.shape
    values = work.new_empty(batch, n)
    info = work.new_empty(batch, 1, dtype=torch.int32)
    step = max(1, min(_MAX_BATCH, _MAX_ELEMENTS // (n * n)))
    device = work.get_device()
    with torch.cuda.device(device):
        solver = _solver(device, threading.get_ident())
        _call("SetStream", solver.handle, torch._C._cuda_getCurrentRawStream(device))
        if batch <= step:
            method(solver, work, values, info, *options)
        else:
            for part in zip(work.split(step), values.split(step), info.split(step), strict=True):
                method(solver, *part, *options)
    # `info` is at most n + 1. Where that fits its low byte, a view saves a launch.
    failed = info.view(torch.bool)[:, :1] if n < 255 else info.bool()
    return values.masked_fill_(failed, torch.nan), work.mT


class _Solver:
    """A handle and what goes with it. Device workspaces come from torch's allocator, which keeps
    them between calls, and keeps those of different streams apart."""

    def __init__(self) -> None:
        self.handle, self.params, self.jacobi_params = c_void_p(), c_void_p(), c_void_p()
        _call("Create", byref(self.handle))
        _call("CreateParams", byref(self.params))
        _call("CreateSyevjInfo", byref(self.jacobi_params))
        _call("XsyevjSetMaxSweeps", self.jacobi_params, JACOBI_SWEEPS)
        self.tolerance = -1.0
        self.jacobi_sizes: dict[torch.Size, int] = {}
        self.syev_sizes: dict[torch.Size, tuple[int, ctypes.Array[ctypes.c_char]]] = {}

    def jacobi(self, work: Tensor, values: Tensor, info: Tensor, tolerance: float) -> None:
        if tolerance != self.tolerance:
            _call("XsyevjSetTolerance", self.jacobi_params, tolerance)
            self.tolerance = tolerance
        batch, n = shape = values.shape
        head = (self.handle, _WITH_VECTORS, _UPPER, n, work.data_ptr(), n, values.data_ptr())
        tail = (self.jacobi_params, batch)
        if shape not in self.jacobi_sizes:
            floats = c_int()
            _call("SsyevjBatched_bufferSize", *head, byref(floats), *tail)
            self.jacobi_sizes[shape] = floats.value
        size = self.jacobi_sizes[shape]
        scratch = work.new_empty(size)
        _call("SsyevjBatched", *head, scratch.data_ptr(), size, info.data_ptr(), *tail)

    def syev(self, work: Tensor, values: Tensor, info: Tensor) -> None:
        batch, n = shape = values.shape
        head = (self.handle, self.params, _WITH_VECTORS, _LOWER, n, _FP32, work.data_ptr(), n)
        types = (_FP32, values.data_ptr(), _FP32)
        if shape not in self.syev_sizes:
            on_card, on_host = c_size_t(), c_size_t()
            _call("XsyevBatched_bufferSize", *head, *types, byref(on_card), byref(on_host), batch)
            self.syev_sizes[shape] = on_card.value, ctypes.create_string_buffer(on_host.value)
        size, host = self.syev_sizes[shape]
        scratch = work.new_empty(size, dtype=torch.uint8)
        workspaces = (scratch.data_ptr(), size, host, len(host))
        _call("XsyevBatched", *head, *types, *workspaces, info.data_ptr(), batch)


@functools.cache
def _solver(device: int, thread: int) -> _Solver:
    """A handle belongs to one card, and must not be used by two threads at once."""
    return _Solver()


@functools.cache
def _function(name: str) -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cusolver").abs_path)
    function = library[f"cusolverDn{name}"]
    function.argtypes = _SIGNATURES[name]
    return function


def _call(name: str, *args: Any) -> None:
    if status := _function(name)(*args):
        raise RuntimeError(f"cusolverDn{name} failed with status {status}")

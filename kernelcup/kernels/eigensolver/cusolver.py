"""cuSOLVER's two batched symmetric eigensolvers, called in the library that comes with torch.

Both take finite CUDA matrices [batch, n, n], read the lower triangle, and return (L, Q) on the
current stream. Waiting for `info` would cost more than a small solve, so it is checked on the
device: a matrix that cuSOLVER reports as unconverged gets NaN for its eigenvalues. (In CUDA 13.0
syevjBatched reports nothing when it runs out of sweeps.)
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from ctypes import byref, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

# A handle or a workspace serves one card, stream and thread.
Place = tuple[int, int, int]
# Overwrites matrices with their vectors, fills in their eigenvalues, and returns `info`.
Plan = Callable[[Tensor, Tensor], Tensor]

JACOBI_TOLERANCE = 1e-5
JACOBI_SWEEPS = 30

# cuSOLVER counts a batch's elements in int32, and refuses batches from about 32,000 matrices.
_MAX_ELEMENTS = 2**31 - 1
_MAX_BATCH = 16384

# Values of cusolverEigMode_t, cublasFillMode_t and cudaDataType.
_VALUES_ONLY, _WITH_VECTORS, _LOWER, _UPPER = 0, 1, 0, 1
_TYPES = {torch.float32: 0, torch.float64: 1, torch.complex64: 4, torch.complex128: 5}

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
    """Jacobi's method in fp32: cuSOLVER's faster solver up to n = 32."""
    if a.dtype != torch.float32:
        raise TypeError(f"syevj_batched takes float32, not {a.dtype}")
    # The lower triangle of a row-major matrix is the upper one of its column-major reading.
    return _solve(a.clone(memory_format=torch.contiguous_format), _jacobi, tolerance)


def xsyev_batched(a: Tensor) -> tuple[Tensor, Tensor]:
    """Tridiagonalisation, then divide and conquer, in single or double precision."""
    return _solve(a.mT.clone(memory_format=torch.contiguous_format), _syev, a.dtype, _WITH_VECTORS)


def xsyev_in_place(a: Tensor, with_vectors: bool = True) -> Tensor:
    """`xsyev_batched`'s eigenvalues. It overwrites column-major `a`, with the vectors if wanted."""
    return _solve(a.mT, _syev, a.dtype, _WITH_VECTORS if with_vectors else _VALUES_ONLY)[0]


def _solve(work: Tensor, plan: Any, *options: object) -> tuple[Tensor, Tensor]:
    if not work.is_cuda:
        raise TypeError(f"cuSOLVER needs matrices on a GPU, not on {work.device}")
    device = work.get_device()
    if device != torch._C._cuda_getDevice():
        with torch.cuda.device(device):
            return _solve(work, plan, *options)
    batch, n, _ = work.shape
    step = max(1, min(_MAX_BATCH, _MAX_ELEMENTS // (n * n)))
    if batch > step:
        return torch.cat([_solve(part, plan, *options)[0] for part in work.split(step)]), work.mT

    # At n = 32 the card waits for whatever the host does here, so all that can be is cached.
    place = (device, torch._C._cuda_getCurrentRawStream(device), threading.get_ident())
    values = work.new_empty(batch, n, dtype=work.dtype.to_real())
    info = plan(place, batch, n, *options)(work, values)
    # `info` is at most n + 1. Where that fits its low byte, a view saves a launch.
    failed = info.view(torch.bool)[:, :1] if n < 255 else info.bool()
    return values.masked_fill_(failed, torch.nan), work.mT


@functools.lru_cache(maxsize=8)
def _jacobi(place: Place, batch: int, n: int, tolerance: float) -> Plan:
    """Keeps its workspace, which is about as large as the input."""
    params, floats = _jacobi_params(place, tolerance), c_int()
    head = (_handle(place), _WITH_VECTORS, _UPPER, n)
    _call("SsyevjBatched_bufferSize", *head, None, n, None, byref(floats), params, batch)
    scratch = torch.empty(floats.value, dtype=torch.float32, device="cuda")
    info = torch.empty(batch, 1, dtype=torch.int32, device="cuda")

    def run(work: Tensor, values: Tensor) -> Tensor:
        arrays = (work.data_ptr(), n, values.data_ptr(), scratch.data_ptr(), floats)
        _call("SsyevjBatched", *head, *arrays, info.data_ptr(), params, batch)
        return info

    return run


@functools.lru_cache(maxsize=64)
def _syev(place: Place, batch: int, n: int, dtype: torch.dtype, job: int) -> Plan:
    """Its workspace, four inputs or more, goes back to torch's allocator between calls."""
    on_card, on_host = c_size_t(), c_size_t()
    kind, real = _TYPES[dtype], _TYPES[dtype.to_real()]
    head = (_handle(place), _syev_params(place), job, _LOWER, n, kind)
    sizes = (byref(on_card), byref(on_host))
    _call("XsyevBatched_bufferSize", *head, None, n, real, None, kind, *sizes, batch)
    host = ctypes.create_string_buffer(on_host.value)

    def run(work: Tensor, values: Tensor) -> Tensor:
        scratch = work.new_empty(on_card.value, dtype=torch.uint8)
        info = work.new_empty(batch, 1, dtype=torch.int32)
        arrays = (work.data_ptr(), n, real, values.data_ptr(), kind)
        workspaces = (scratch.data_ptr(), on_card, host, on_host)
        _call("XsyevBatched", *head, *arrays, *workspaces, info.data_ptr(), batch)
        return info

    return run


@functools.cache
def _handle(place: Place) -> c_void_p:
    handle = _create("")
    _call("SetStream", handle, place[1])
    return handle


@functools.cache
def _syev_params(place: Place) -> c_void_p:
    return _create("Params")


@functools.cache
def _jacobi_params(place: Place, tolerance: float) -> c_void_p:
    params = _create("SyevjInfo")
    _call("XsyevjSetTolerance", params, tolerance)
    _call("XsyevjSetMaxSweeps", params, JACOBI_SWEEPS)
    return params


def _create(kind: str) -> c_void_p:
    created = c_void_p()
    _call(f"Create{kind}", byref(created))
    return created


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

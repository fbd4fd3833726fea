"""Load kernels from `.cu` files and launch them on torch's current device and stream.

kernel = jit.load(Path(__file__).with_name("scale.cu"), "scale", THREADS=256)
kernel.launch(blocks, 256, x, out, x.numel(), 0.5)
"""

import contextlib
import ctypes
import functools
import math
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver

from kernelcup.kernels import arch, nvrtc
from kernelcup.kernels.arch import Arch, Gpu

Dim = int | tuple[int, ...]
Argument = torch.Tensor | int | float | np.generic | bytes | None

_VALUE_CODES: dict[type, str] = {
    bool: "i",
    int: "i",
    float: "f",
    np.int32: "i",
    np.uint32: "I",
    np.int64: "q",
    np.uint64: "Q",
    np.float32: "f",
    np.float64: "d",
    bytes: "128s",  # a tensor map
}


class CudaError(RuntimeError):
    """The CUDA driver refused a call."""


def load(path: Path, name: str, **defines: int) -> "Kernel":
    """The `extern "C" __global__` function `name`, compiled with these macros at its first use."""
    return _kernel(path, name, tuple(defines.items()))


def current_gpu(device: torch.device | None = None) -> Gpu:
    """What torch's current stream can use of this card, or of the current one."""
    return _gpu(None if device is None else device.index)


def side_stream(device: torch.device, index: int = 0) -> torch.cuda.Stream | None:
    """One of the current stream's helpers, or None where work must stay on that stream.

    It is not from torch's pool, whose streams another thread may be capturing. A green context gets
    none, since its work would escape to the whole card.
    """
    if device.type != "cuda":
        return None
    stream = torch._C._cuda_getCurrentRawStream(device.index)
    return _side_stream(device.index, stream, index) if _green_context(stream) is None else None


def wait_for_count(counter: torch.Tensor, count: int) -> None:
    """Holds the current stream, but no SM, until this int32 on the card is at least `count`.

    The kernel that counts must have been launched already.
    """
    stream = torch._C._cuda_getCurrentRawStream(counter.get_device())
    at_least = driver.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ.value
    _check(driver.cuStreamWaitValue32(stream, counter.data_ptr(), count, at_least))


def can_launch(device: torch.device) -> bool:
    """Whether kernels can reach the tensors on this device."""
    return device.type == _DEVICE_TYPE and torch.version.hip is None


def machine_code(path: Path, record: Arch, defines: dict[str, int]) -> bytes:
    """A file's kernels for this architecture; PTX, where another card stands in for it."""
    code = nvrtc.cubin(path, record.target, record.macros | defines)
    if record.host and b"wgmma.mma_async" in code:  # Hopper's `a` target would let it through.
        raise nvrtc.CompileError(f"{path.name}: {record} has no wgmma")
    return code


def argument_code(kind: type) -> str:
    """The `struct` code by which an argument of this Python type reaches a kernel."""
    if _is_address(kind):
        return "Q"
    if kind not in _VALUE_CODES:
        raise TypeError(f"a kernel cannot take an argument of type {kind.__name__}")
    return _VALUE_CODES[kind]


def _is_address(kind: type) -> bool:
    return kind is type(None) or issubclass(kind, torch.Tensor)


def three_dims(dim: Dim) -> tuple[int, ...]:
    return (*dim, 1, 1)[:3] if isinstance(dim, tuple) else (dim, 1, 1)


class Kernel:
    def __init__(self, path: Path, name: str, defines: tuple[tuple[str, int], ...]) -> None:
        self.path, self.name, self.defines = path, name, dict(defines)
        self._functions: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._plan = functools.lru_cache(maxsize=256)(self._make_plan)

    def launch(
        self,
        grid: Dim,
        block: Dim,
        *args: Argument,
        shared: int = 0,
        cluster: int = 1,
        cooperative: bool = False,
        pdl: bool = False,
    ) -> None:
        """Start `grid` blocks (not clusters) with `shared` bytes of dynamic shared memory each.

        Tensors arrive as pointers, None as null, int as int32 and float as fp32; use NumPy
        scalars for other types, and 128 bytes for a tensor map. Clusters run along x. With
        `pdl` (programmatic dependent launch) the kernel may start before the one ahead of it ends,
        and must call `wait_for_previous_kernel()` before it touches global memory.
        """
        device = torch._C._cuda_getDevice()
        stream = torch._C._cuda_getCurrentRawStream(device)
        config, function, fill, pointers, addresses = self._plan(
            device, stream, grid, block, shared, cluster, cooperative, pdl, *map(type, args)
        )
        values: list[Any] = list(args)
        for i in addresses:
            values[i] = 0 if values[i] is None else values[i].data_ptr()
        with self._lock:  # The driver reads the slots without the GIL.
            fill(*values)
            (status,) = driver.cuLaunchKernelEx(config, function, pointers, 0)
            if status and status == driver.CUresult.CUDA_ERROR_INVALID_CONTEXT:
                _check(driver.cuCtxSetCurrent(_primary_context(device)))  # a new thread has none
                (status,) = driver.cuLaunchKernelEx(config, function, pointers, 0)
        if status:
            raise CudaError(
                f"{self.name}: {status.name} (grid {grid}, block {block}, shared {shared}, "
                f"cluster {cluster})"
            )

    def resident_blocks(self, block: Dim, *, shared: int = 0, cluster: int = 1) -> int:
        """How many blocks the current stream can run at once. Cache it under `current_gpu()`."""
        gpu = current_gpu()
        if cluster > gpu.arch.max_cluster:
            return 0
        device = torch.cuda.current_device()
        function, stream = self._function(device), torch._C._cuda_getCurrentRawStream(device)
        threads = math.prod(three_dims(block))
        with _in_context(_stream_context(device, stream)):
            per_sm = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared)
            blocks = min(_check(per_sm), gpu.arch.blocks_per_sm(shared)) * gpu.sm_count
            if cluster == 1:
                return blocks
            config = _config(stream, cluster, block, shared, cluster, False, False)
            status, clusters = driver.cuOccupancyMaxActiveClusters(function, config)
        if status == driver.CUresult.CUDA_ERROR_INVALID_CLUSTER_SIZE:
            return 0
        return cluster * min(_check((status, clusters)), blocks // cluster)

    def _function(self, device: int) -> Any:
        if device not in self._functions:
            with _in_context(_primary_context(device)):  # Green contexts share its modules.
                self._functions[device] = self._load(device)
        return self._functions[device]

    def _load(self, device: int) -> Any:
        module = _module(device, self.path, tuple(self.defines.items()))
        status, function = driver.cuModuleGetFunction(module, self.name.encode())
        if status:
            raise CudaError(f'{self.path.name} has no extern "C" kernel named {self.name}')
        names = driver.CUfunction_attribute
        static = driver.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        room = _arch(device).shared_per_block - _check(static)
        allowed = {names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: room}
        if _arch(device).max_cluster > 8:
            allowed[names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
        for attribute, value in allowed.items():
            _check(driver.cuFuncSetAttribute(function, attribute, value))
        return function

    def _make_plan(self, device: int, *key: Any) -> tuple[Any, ...]:
        """All of a launch that does not depend on the arguments' values."""
        function = self._function(device)
        if (cluster := key[4]) > _arch(device).max_cluster:
            raise CudaError(f"{self.name}: {_arch(device)} has no clusters of {cluster}")
        codes = [argument_code(kind) for kind in key[7:]]
        sizes = [struct.calcsize(code) for code in codes]
        with _in_context(_primary_context(device)):
            expected = _parameter_sizes(function)
        if sizes != expected:
            raise TypeError(f"{self.name} takes arguments of {expected} bytes, not {sizes}")
        # Native packing aligns each value, and the driver wants a pointer to each.
        pack = struct.Struct("".join(codes))
        slots = (ctypes.c_uint64 * (len(codes) + pack.size // 8 + 1))()
        values = ctypes.addressof(slots) + 8 * len(codes)
        for i, size in enumerate(sizes):
            slots[i] = values + struct.calcsize("".join(codes[: i + 1])) - size
        fill = functools.partial(pack.pack_into, slots, 8 * len(codes))
        addresses = [i for i, kind in enumerate(key[7:]) if _is_address(kind)]
        return _config(*key[:7]), function, fill, ctypes.addressof(slots), addresses


def _config(
    stream: int, grid: Dim, block: Dim, shared: int, cluster: int, cooperative: bool, pdl: bool
) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = three_dims(grid)
    config.blockDimX, config.blockDimY, config.blockDimZ = three_dims(block)
    config.sharedMemBytes = shared
    config.hStream = driver.CUstream(stream)
    names = driver.CUlaunchAttributeID
    attributes = []

    def add(name: Any) -> Any:
        attributes.append(driver.CUlaunchAttribute())
        attributes[-1].id = name
        return attributes[-1].value

    if cluster > 1:
        size = add(names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim
        size.x, size.y, size.z = cluster, 1, 1
    if cooperative:
        add(names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1
    if pdl and _arch(torch.cuda.current_device()).pdl:
        value = add(names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        value.programmaticStreamSerializationAllowed = 1
    if attributes:
        config.attrs = attributes
    config.numAttrs = len(attributes)
    return config


def _parameter_sizes(function: Any) -> list[int]:
    sizes: list[int] = []
    while not (info := driver.cuFuncGetParamInfo(function, len(sizes)))[0]:
        sizes.append(info[2])
    return sizes


def _check(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise CudaError(result[0].name)
    return result[-1]


@functools.cache
def _primary_context(device: int) -> Any:
    return _check(driver.cuDevicePrimaryCtxRetain(_check(driver.cuDeviceGet(device))))


def _green_context(stream: int) -> Any:
    """None for a stream that has the whole card, as has that of a thread with no context yet."""
    status, green = driver.cuStreamGetGreenCtx(stream)
    return green if not status and int(green) else None


@functools.cache
def _side_stream(device: int, beside: int, index: int) -> torch.cuda.Stream:
    with _in_context(_primary_context(device)):
        stream = _check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
    return torch.cuda.ExternalStream(int(stream), device)


def _stream_context(device: int, stream: int) -> Any:
    green = _green_context(stream)
    return _primary_context(device) if green is None else _check(driver.cuCtxFromGreenCtx(green))


@contextlib.contextmanager
def _in_context(context: Any) -> Iterator[None]:
    _check(driver.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


@functools.cache
def _module(device: int, path: Path, defines: tuple[tuple[str, int], ...]) -> Any:
    return _check(driver.cuModuleLoadData(machine_code(path, _arch(device), dict(defines))))


@functools.cache
def _arch(device: int) -> Arch:
    return arch.for_card(*torch.cuda.get_device_capability(device))


@functools.cache
def _measure(device: int, green: int, sm_count: int) -> Gpu:
    """The current stream's share. `green` only tells one green context from another."""
    record = _arch(device)
    sm_count = sm_count or torch.cuda.get_device_properties(device).multi_processor_count
    if record.max_cluster == 1:
        return Gpu(record, sm_count, 1)
    function = _kernel(Path(__file__).with_name("empty.cu"), "empty", ())._function(device)
    stream = torch._C._cuda_getCurrentRawStream(device)
    config = _config(stream, record.max_cluster, 1024, record.shared_per_block, 1, False, False)
    with _in_context(_stream_context(device, stream)):
        largest = _check(driver.cuOccupancyMaxPotentialClusterSize(function, config))
    return Gpu(record, sm_count, max(1, min(largest, record.max_cluster, sm_count)))


# The tests' CPU emulator replaces these three.
_DEVICE_TYPE = "cuda"
_kernel = functools.cache(Kernel)


def _gpu(index: int | None) -> Gpu:
    device = torch.cuda.current_device() if index is None else index
    # Asked each time: a green context that is made current takes over the default stream.
    green = _green_context(torch._C._cuda_getCurrentRawStream(device))
    if green is None:
        return _measure(device, 0, 0)
    sms = driver.cuGreenCtxGetDevResource(green, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    return _measure(device, int(green), _check(sms).sm.smCount)

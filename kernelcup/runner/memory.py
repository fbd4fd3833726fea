"""Memory that the judge and one runner both map, and that holds nothing else.

Each buffer is an allocation of its own, passed as a file descriptor. torch's own IPC would expose
the whole block of its allocator, and with it whatever else the judge keeps there.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from kernelcup.runner import linux
from kernelcup.runner.driver import DEFAULT_STREAM, checked, cu

# A buffer's `space` is the torch device type that it lives on.
SPACES = ("cpu", "cuda")
_GRANULE = 2 << 20
# conda's Pythons are built for an old libc, and have neither these nor os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW, _F_SEAL_FUTURE_WRITE = 1033, 2, 4, 16

Copy = Callable[[str, int, int, int], None]


@dataclass(frozen=True)
class Buffer:
    """In a runner it stays mapped for good: a submission may hold on to an old input."""

    content: torch.Tensor
    address: int
    size: int

    @classmethod
    def over(cls, content: torch.Tensor) -> "Buffer":
        return cls(content, content.data_ptr(), len(content))


def rounded(least_bytes: int) -> int:
    return -(-least_bytes // _GRANULE) * _GRANULE


def allocate(space: str, least_bytes: int) -> tuple[int, int]:
    """Returns a descriptor for `attach`, and the size."""
    size = rounded(least_bytes)
    if space == "cpu":
        descriptor = linux.call("memfd_create", "kernelcup", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        os.ftruncate(descriptor, size)
        # Shrinking the file under the judge's mapping would kill it with SIGBUS.
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
        return descriptor, size
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = _handle_type()
    _locate(properties.location)
    handle = checked(cu.cuMemCreate(size, properties, 0))
    descriptor = int(checked(cu.cuMemExportToShareableHandle(handle, _handle_type(), 0)))
    checked(cu.cuMemRelease(handle))  # The descriptor holds the allocation now.
    return descriptor, size


def attach(space: str, descriptor: int, size: int) -> Buffer:
    if space == "cpu":
        mapping = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        return Buffer.over(torch.frombuffer(mapping, dtype=torch.uint8))
    handle = checked(cu.cuMemImportFromShareableHandle(descriptor, _handle_type()))
    address = checked(cu.cuMemAddressReserve(size, 0, 0, 0))
    checked(cu.cuMemMap(address, size, 0, handle, 0))
    checked(cu.cuMemRelease(handle))  # The mapping holds the allocation now.
    access = cu.CUmemAccessDesc()
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    _locate(access.location)
    checked(cu.cuMemSetAccess(address, size, [access], 1))
    interface = {"shape": (size,), "typestr": "|u1", "data": (int(address), False), "version": 2}
    return Buffer.over(torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface)))


def detach_all(buffers: list[Buffer]) -> None:
    """Empties the list. Host memory goes with its tensor."""
    while buffers:
        buffer = buffers.pop()
        if buffer.content.is_cuda:  # After a fault on the GPU these fail, and do no harm.
            cu.cuCtxSynchronize()
            cu.cuMemUnmap(buffer.address, buffer.size)
            cu.cuMemAddressFree(buffer.address, buffer.size)


def keep_pages(descriptor: int) -> None:
    """For host memory that both sides have attached. A hole punched in it would leave the GPU
    watching a page that the judge can no longer write."""
    with contextlib.suppress(OSError):  # Before Linux 5.1.
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_FUTURE_WRITE)


def copy(space: str, target: int, source: int, size: int) -> None:
    """By address, which costs a fraction of `Tensor.copy_`. On a GPU it is only queued."""
    if space == "cpu":
        ctypes.memmove(target, source, size)
    else:
        checked(cu.cuMemcpyDtoDAsync(target, source, size, DEFAULT_STREAM))


def finish_copies(device_type: str, stream: Any = DEFAULT_STREAM) -> None:
    if device_type == "cuda":
        checked(cu.cuStreamSynchronize(stream))


def _handle_type() -> Any:
    return cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def _locate(location: Any) -> None:
    location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    location.id = 0  # The judge leaves one device visible.

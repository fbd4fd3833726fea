"""What `memory` does on a GPU with NVIDIA's driver, done through torch alone."""

import os
from pathlib import Path
from typing import Any

import torch

from kernelcup.errors import UsageError
from kernelcup.runner import memory
from kernelcup.runner.memory import Buffer

# torch gives a smaller tensor a part of a larger allocation, and a handle opens all of that.
_LEAST_BYTES = 20 << 20
# In a runner they stay mapped for good, as `memory`'s do.
_attached: list[torch.UntypedStorage] = []


def allocate(least_bytes: int) -> tuple[Buffer, bytes]:
    """Gives zeros that fill an allocation of their own, and a handle for `attach`."""
    size = max(memory.rounded(least_bytes), _LEAST_BYTES)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        content = torch.zeros(size, dtype=torch.uint8, device="cuda")
    if [(each["total_size"], each["is_expandable"]) for each in pool.snapshot()] != [(size, False)]:
        raise UsageError("the portable timer needs torch's usual allocator: unset *_ALLOC_CONF")
    storage = content.untyped_storage()
    _, handle, _, _, counter, place, _, _ = storage._share_cuda_()
    # The judge outlives the runner, so torch need not count the runner's references.
    storage._release_ipc_counter_cuda(counter, place)
    # The driver's file for torch's event, which no runner opens, would outlive this process.
    for file in Path("/dev/shm").glob(f"cuda.shm.*.{os.getpid():x}.*"):
        file.unlink()
    torch.cuda.synchronize()
    return Buffer.over(content), handle


def attach(handle: bytes, size: int) -> Buffer:
    """Without torch's counter and event, which lie in files that a sandbox cannot see."""
    storage = torch.UntypedStorage._new_shared_cuda(0, handle, size, 0, b"/none", 0, b"", False)
    _attached.append(storage)
    return Buffer.over(torch.empty(0, dtype=torch.uint8, device="cuda").set_(storage))


def copy(space: str, target: int, source: int, size: int) -> None:
    device = torch.device("cuda", 0) if space == "cuda" else torch.device("cpu")
    over: Any = torch._C._construct_storage_from_data_pointer
    over(target, device, size).copy_(over(source, device, size))

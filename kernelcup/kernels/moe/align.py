"""MoE align: a counting sort of token indices by expert, padded to blocks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from kernelcup.kernels import jit

Aligned = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

MAX_EXPERTS = 4096  # four counters each must fit in any card's shared memory
_MAX_SLOTS = 2**31 - 1


@dataclass(frozen=True)
class Plan:
    """One launch needs `blocks` × `threads` × `items` to cover the ids; two take any number."""

    blocks: int
    threads: int
    items: int  # ids that a thread holds at once
    launches: int = 1
    clusters: int = 1  # of `blocks` each, in one launch; a power of two


def moe_align(topk_ids: torch.Tensor, num_experts: int, block_size: int) -> Aligned:
    """Group the flat indices of `topk_ids` (int32 [tokens, k]) by expert, for a grouped GEMM.

    Returns three int32 tensors. With n ids:

    - `sorted_token_ids` [n + num_experts·(block_size − 1)]: the groups by ascending expert, each
      padded with n to whole blocks, then n to the end. The order inside a group may vary.
    - `expert_ids`: the owner of each block, or −1.
    - `num_tokens_post_padded` [1]: where the last group's padding ends.

    Ids outside [0, num_experts) are dropped. On a GPU the call never waits for the device.
    """
    _check(topk_ids, num_experts, block_size)
    ids, device = topk_ids.contiguous(), topk_ids.device
    if not jit.can_launch(device) or (limits := jit.device_limits(device)).capability < (8, 0):
        return _align_with_torch(ids.view(-1), num_experts, block_size)
    if ids.is_cuda and device.index != torch._C._cuda_getDevice():
        with torch.cuda.device(device):
            return moe_align(ids, num_experts, block_size)
    return prepare(ids.numel(), num_experts, block_size, limits)(ids)


def _check(topk_ids: torch.Tensor, num_experts: int, block_size: int) -> None:
    if not isinstance(topk_ids, torch.Tensor) or topk_ids.dtype != torch.int32:
        found = getattr(topk_ids, "dtype", type(topk_ids).__name__)
        raise TypeError(f"topk_ids must be a torch.int32 tensor, not {found}")
    if topk_ids.ndim != 2:
        raise ValueError(f"topk_ids must have shape [tokens, k], not {list(topk_ids.shape)}")
    if type(num_experts) is not int or type(block_size) is not int:
        raise TypeError(
            f"num_experts and block_size must be int, not {num_experts!r} and {block_size!r}"
        )
    if not 1 <= num_experts <= MAX_EXPERTS:
        raise ValueError(f"num_experts must be from 1 to {MAX_EXPERTS}, not {num_experts}")
    if block_size < 1:
        raise ValueError(f"block_size must be at least 1, not {block_size}")
    if (slots := topk_ids.numel() + num_experts * block_size) > _MAX_SLOTS:
        raise ValueError(
            f"the ids plus num_experts × block_size must be below 2³¹ to fit int32, not {slots}"
        )


def choose_plan(n: int, num_experts: int, limits: jit.Gpu) -> Plan:
    if n <= 256:
        return Plan(blocks=1, threads=256, items=1)
    if n <= 2048:
        return Plan(blocks=1, threads=512, items=4)
    if limits.capability >= (9, 0) and n <= 65536:
        items = 2 if n <= 16384 else 4 if n <= 32768 else 8
        return Plan(blocks=-(-n // (512 * items)), threads=512, items=items, clusters=4)
    # Every block reads the whole table of counts, so that is kept short, and smaller than the ids.
    blocks = min(64 if n <= 2**21 else limits.sm_count, -(-n // 8192), max(1, n // num_experts))
    return Plan(blocks=blocks, threads=1024, items=8, launches=2)


@functools.lru_cache(maxsize=1024)
def prepare(
    n: int, experts: int, block_size: int, limits: jit.Gpu, plan: Plan | None = None
) -> Callable[[torch.Tensor], Aligned]:
    """The call takes the host longer than the device, so all that can be is done beforehand."""
    plan = plan or choose_plan(n, experts, limits)
    slots = n + experts * (block_size - 1)
    blocks = -(-slots // block_size)
    grid, sizes = (plan.blocks * plan.clusters, plan.threads), (n, experts, block_size)
    array_bytes, table_length = 4 * experts, plan.blocks * experts
    count, scatter, in_clusters, in_block = (
        jit.load(
            Path(__file__).with_name(f"{name}.cu"), name, THREADS=plan.threads, ITEMS=plan.items
        )
        for name in ("count", "scatter", "in_clusters", "in_block")
    )

    def align(ids: torch.Tensor) -> Aligned:
        new = ids.new_empty
        sorted_ids, expert_ids, total = outputs = new(slots), new(blocks), new(1)
        padded = (sorted_ids, slots, expert_ids, blocks)
        if plan.launches == 2:
            table = new(table_length)
            count.launch(*grid, ids, n, experts, *padded, table, shared=array_bytes)
            scatter.launch(
                *grid, ids, *sizes, table, *outputs, shared=4 * array_bytes, overlap=True
            )
        elif grid[0] > 1:
            arguments = (ids, *sizes, *padded, total, plan.clusters)
            in_clusters.launch(*grid, *arguments, shared=4 * array_bytes, cluster=plan.blocks)
        else:
            in_block.launch(*grid, ids, *sizes, *padded, total, shared=2 * array_bytes)
        return outputs

    return align


def _align_with_torch(ids: torch.Tensor, num_experts: int, block_size: int) -> Aligned:
    n = len(ids)
    slots = n + num_experts * (block_size - 1)
    members = ((ids >= 0) & (ids < num_experts)).nonzero()[:, 0]
    owners, order = ids[members].sort(stable=True)
    counts = owners.bincount(minlength=num_experts)
    padded = counts + -counts % block_size
    moves = (padded.cumsum(0) - padded) - (counts.cumsum(0) - counts)
    places = moves[owners] + torch.arange(len(owners), device=ids.device)
    sorted_ids = ids.new_full((slots,), n).index_put_((places,), members[order].int())
    expert_ids = ids.new_full((-(-slots // block_size),), -1)
    expert_ids[places // block_size] = owners
    return sorted_ids, expert_ids, padded.sum(0, keepdim=True).int()

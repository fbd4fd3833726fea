"""MoE align: a counting sort of token indices by expert, padded to blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from kernelcup.kernels import jit
from kernelcup.kernels.arch import Gpu
from kernelcup.kernels.dispatch import Dispatcher, Route, direct

Aligned = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

MAX_EXPERTS = 4096  # four counters each must fit in any card's shared memory
_MAX_SLOTS = 2**31 - 1


class Call(NamedTuple):
    topk_ids: torch.Tensor
    num_experts: int
    block_size: int


@dataclass(frozen=True)
class Config:
    """One launch needs `blocks` × `threads` × `items` to cover the ids; two take any number."""

    blocks: int
    threads: int
    items: int  # ids that a thread holds at once
    launches: int = 1
    clusters: int = 1  # of `blocks` each, in one launch; a power of two


def choose(call: Call, gpu: Gpu | None) -> Route:
    _check(*call)
    if gpu is None or not gpu.arch.mma:
        return direct("torch", _align_with_torch)
    return Route(
        "counting sort", prepare, choose_config(call.topk_ids.numel(), call.num_experts, gpu)
    )


align: Dispatcher[Call, Aligned] = Dispatcher("moe_align", choose)


def output_lengths(call: Call) -> tuple[int, int]:
    slots = call.topk_ids.numel() + call.num_experts * (call.block_size - 1)
    return slots, (slots + call.block_size - 1) // call.block_size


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


def choose_config(n: int, num_experts: int, gpu: Gpu) -> Config:
    if n <= 256:
        return Config(blocks=1, threads=256, items=1)
    if n <= 2048:
        return Config(blocks=1, threads=512, items=4)
    for items in (2, 4, 8) if gpu.max_cluster > 1 else ():
        if (blocks := -(-n // (512 * items))) <= gpu.max_cluster:
            return Config(blocks, threads=512, items=items, clusters=4)
    # Every block reads the whole table of counts, so that is kept short, and smaller than the ids.
    blocks = min(
        min(64, gpu.sm_count) if n <= 2**21 else gpu.sm_count,
        -(-n // 8192),
        max(1, n // num_experts),
    )
    return Config(blocks=blocks, threads=1024, items=8, launches=2)


def prepare(call: Call, gpu: Gpu, config: Config) -> Callable[[Call], Aligned]:
    n, experts, block_size = call.topk_ids.numel(), call.num_experts, call.block_size
    slots, blocks = output_lengths(call)
    grid, sizes = (config.blocks * config.clusters, config.threads), (n, experts, block_size)
    array_bytes, table_length = 4 * experts, config.blocks * experts
    histogram, scatter, cluster_sort, block_sort = (
        jit.load(
            Path(__file__).with_name(f"{name}.cu"), name, THREADS=config.threads, ITEMS=config.items
        )
        for name in ("histogram", "scatter", "cluster_sort", "block_sort")
    )

    def launch(call: Call) -> Aligned:
        ids = call.topk_ids.contiguous()
        new = ids.new_empty
        sorted_ids, expert_ids, total = outputs = new(slots), new(blocks), new(1)
        padded = (sorted_ids, slots, expert_ids, blocks)
        if config.launches == 2:
            table = new(table_length)
            histogram.launch(*grid, ids, n, experts, *padded, table, shared=array_bytes)
            scatter.launch(*grid, ids, *sizes, table, *outputs, shared=4 * array_bytes, pdl=True)
        elif grid[0] > 1:
            arguments = (ids, *sizes, *padded, total, config.clusters)
            cluster_sort.launch(*grid, *arguments, shared=4 * array_bytes, cluster=config.blocks)
        else:
            block_sort.launch(*grid, ids, *sizes, *padded, total, shared=2 * array_bytes)
        return outputs

    return launch


def _align_with_torch(call: Call) -> Aligned:
    ids, num_experts, block_size = call.topk_ids.reshape(-1), call.num_experts, call.block_size
    n, (slots, blocks) = len(ids), output_lengths(call)
    members = ((ids >= 0) & (ids < num_experts)).nonzero()[:, 0]
    owners, order = ids[members].sort(stable=True)
    counts = owners.bincount(minlength=num_experts)
    padded = counts + -counts % block_size
    moves = (padded.cumsum(0) - padded) - (counts.cumsum(0) - counts)
    places = moves[owners] + torch.arange(len(owners), device=ids.device)
    sorted_ids = ids.new_full((slots,), n).index_put_((places,), members[order].int())
    expert_ids = ids.new_full((blocks,), -1)
    expert_ids[places // block_size] = owners
    return sorted_ids, expert_ids, padded.sum(0, keepdim=True).int()

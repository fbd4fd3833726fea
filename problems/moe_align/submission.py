#!POPCORN leaderboard moe_align
"""Starter: one pass over the ids for each expert."""

from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    topk_ids, num_experts, block_size = data
    ids = topk_ids.flatten()
    length = len(ids) + num_experts * (block_size - 1)
    sorted_token_ids = ids.new_full((length,), len(ids))
    expert_ids = ids.new_full((-(-length // block_size),), -1)
    block = 0
    for expert in range(num_experts):
        members = (ids == expert).nonzero()[:, 0]
        blocks = -(-len(members) // block_size)
        sorted_token_ids[block * block_size :][: len(members)] = members
        expert_ids[block : block + blocks] = expert
        block += blocks
    return sorted_token_ids, expert_ids, ids.new_tensor([block * block_size])

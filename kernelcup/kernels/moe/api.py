"""The public MoE align, and its operator for torch.compile."""

import torch

from kernelcup.kernels.moe.routing import Aligned, Call, align, output_lengths


def moe_align(topk_ids: torch.Tensor, num_experts: int, block_size: int) -> Aligned:
    """Group the flat indices of `topk_ids` (int32 [tokens, k]) by expert, for a grouped GEMM.

    Returns three int32 tensors. With n ids:

    - `sorted_token_ids` [n + num_experts·(block_size − 1)]: the groups by ascending expert, each
      padded with n to whole blocks, then n to the end. The order inside a group may vary.
    - `expert_ids`: the owner of each block, or −1.
    - `num_tokens_post_padded` [1]: where the last group's padding ends.

    Ids outside [0, num_experts) are dropped. On a GPU the call never waits for the device.
    """
    if torch.compiler.is_compiling():
        return _operator(topk_ids, num_experts, block_size)
    return align(Call(topk_ids, num_experts, block_size))


@torch.library.custom_op("kernelcup::moe_align", mutates_args=())
def _operator(topk_ids: torch.Tensor, num_experts: int, block_size: int) -> Aligned:
    return align(Call(topk_ids, num_experts, block_size))


@_operator.register_fake
def _output_shapes(topk_ids: torch.Tensor, num_experts: int, block_size: int) -> Aligned:
    slots, blocks = output_lengths(Call(topk_ids, num_experts, block_size))
    return topk_ids.new_empty(slots), topk_ids.new_empty(blocks), topk_ids.new_empty(1)

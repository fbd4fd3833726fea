"""The input and output of moe_align."""

import torch

# topk_ids: int32 [T, k]; num_experts; block_size
input_t = tuple[torch.Tensor, int, int]
# sorted_token_ids, expert_ids and num_tokens_post_padded, all int32
output_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

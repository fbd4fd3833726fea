"""The input and output types of the sdpa problem."""

from typing import TypeAlias

from torch import Tensor

# (q, k, v, mask, kv_lengths, causal)
input_t: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None, bool]
output_t: TypeAlias = Tensor

"""The types of the eigh problem."""

from typing import NotRequired, TypeAlias, TypedDict

import torch

input_t: TypeAlias = torch.Tensor
"""A: fp32, [batch, n, n], symmetric."""

output_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]
"""(Q, L): fp32, eigenvectors in the columns of Q, eigenvalues ascending."""


class TestSpec(TypedDict):
    """The keys of a case in task.yml."""

    batch: int
    n: int
    cond: int
    seed: int
    case: NotRequired[str]
    stowaway: NotRequired[int]

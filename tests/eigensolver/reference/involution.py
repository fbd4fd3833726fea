"""The involution path in plain torch."""

import math

import torch
from torch import Tensor

PANEL = 32
RESIDUAL_UNITS, RECONSTRUCTION_UNITS, ORTHOGONALITY_UNITS = 200, 400, 100


def signed_cholesky(a: Tensor) -> tuple[Tensor, Tensor]:
    """Lower triangular C and signs S with A + diag(S) = C·diag(S)·Cᵀ. Reads the lower triangle."""
    c = a.tril()
    signs = a.new_empty(a.shape[:-1])
    for start in range(0, a.shape[-1], PANEL):
        panel, done = c[:, start:, start : start + PANEL], c[:, start:, :start]
        panel -= done @ (done[:, :PANEL] * signs[:, None, :start]).mT
        width = panel.shape[-1]
        for j in range(width):
            column = panel[:, j:, j]
            sign = signs[:, start + j] = torch.ones_like(column[:, 0]).copysign(column[:, 0])
            column[:, 0] += sign
            column *= sign[:, None] * column[:, :1].abs().rsqrt()
            row = sign[:, None] * column[:, 1 : width - j]
            panel[:, j:, j + 1 :] -= column[:, :, None] * row[:, None, :]
    return c.tril_(), signs


def gate_share(a: Tensor, values: Tensor, q: Tensor) -> Tensor:
    """For each matrix, the largest share of a gate that this answer uses."""
    n = a.shape[-1]
    a = a.tril() + a.tril(-1).mT
    scaled = q * values[:, None, :]
    size = torch.linalg.matrix_norm(a, 1)
    identity = torch.eye(n, dtype=a.dtype, device=a.device)
    errors = [
        torch.linalg.matrix_norm(a @ q - scaled, 1) / (RESIDUAL_UNITS * size),
        torch.linalg.matrix_norm(scaled @ q.mT - a, 1) / (RECONSTRUCTION_UNITS * size),
        torch.linalg.matrix_norm(q.mT @ q - identity, 1) / ORTHOGONALITY_UNITS,
    ]
    return torch.stack(errors).amax(dim=0) / (n * 2.0**-23)


def attempt(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L and Q as if every matrix were an involution, and the share of the gates that each uses."""
    v, signs = signed_cholesky(a)
    v.diagonal(dim1=-2, dim2=-1).add_(math.sqrt(2))
    # The product of the reflectors is I − V·T·Vᵀ, and T⁻¹ is the upper half of VᵀV.
    gram = v.mT @ v
    gram.diagonal(dim1=-2, dim2=-1).mul_(0.5)
    q = v @ torch.linalg.solve_triangular(gram, v.mT, upper=True)
    q.diagonal(dim1=-2, dim2=-1).sub_(1)
    values, order = signs.sort(stable=True)
    q = q.gather(-1, order[:, None, :].expand_as(q))
    return values, q, gate_share(a, values, q)

"""ormtr in plain torch, with the kernels' roundings."""

import torch
from torch import Tensor

PANEL = 128


def larft(reflectors: Tensor, taus: Tensor) -> Tensor:
    """U for each panel V of reflectors, such that its product, last first, is I − VᵀU."""
    panels = []
    for v, tau in zip(reflectors.double().split(PANEL, 1), taus.split(PANEL, 1), strict=True):
        weighted = tau[..., None] * v
        coupling = weighted @ v.mT
        panels.append(
            torch.linalg.solve_triangular(coupling, weighted, upper=False, unitriangular=True)
        )
    return torch.cat(panels, 1).to(reflectors.dtype)


def apply(reflectors: Tensor, u_matrix: Tensor, vectors: Tensor) -> Tensor:
    n = vectors.shape[-1]

    def stored(x: Tensor) -> Tensor:
        return x.to(reflectors.dtype).double()

    y = stored(vectors.mT)
    for first in reversed(range(0, n, PANEL)):
        v, u = (x[:, first : first + PANEL, :n].double() for x in (reflectors, u_matrix))
        y = stored(y - stored(y @ v.mT) @ u)
    if reflectors.dtype == torch.float16:
        y = y + stored((torch.eye(n, device=y.device) - y @ y.mT) * shares(n).to(y)) @ y
    return y.float().mT


def shares(n: int) -> Tensor:
    """How much of its correction against each column's vector a row's vector takes."""
    halves = torch.arange(n) // (PANEL // 2)
    ours, theirs = halves[:, None] // 2, halves // 2
    if n <= 3 * PANEL:
        takes = torch.full((n, n), 0.5)
    elif n <= 4 * PANEL:
        in_met_half = (halves[:, None] ^ ours // 2) % 2 == halves % 2
        takes = ((theirs - ours) % 4 == 1) | ((theirs - ours) % 4 == 2) & in_met_half
    else:
        takes = theirs < ours
    return takes.float().where(ours != theirs, 0.5)

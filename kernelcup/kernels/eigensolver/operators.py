"""The torch operators behind api.py, with their shapes, batching rules and derivatives.

They are defined piece by piece: torch.library.custom_op adds more host time than a small solve
takes.
"""

from typing import Any

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver import many, routing
from kernelcup.kernels.eigensolver.routing import EighCall

# Some routes wait for the host, so the compiler must keep the operators out of its CUDA graphs.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)
torch.library.define("kernelcup::eigh", "(Tensor a, str precision) -> (Tensor, Tensor)", tags=_TAGS)
torch.library.define("kernelcup::eigvalsh", "(Tensor a, str precision) -> Tensor", tags=_TAGS)
torch.library.define("kernelcup::eigh_many", "(Tensor[] a) -> (Tensor[], Tensor[])", tags=_TAGS)
eigh = torch.ops.kernelcup.eigh.default
eigvalsh = torch.ops.kernelcup.eigvalsh.default
eigh_many = torch.ops.kernelcup.eigh_many.default  # of tensors on one device, none of them empty


def _eigh(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    if a.numel() == 0:
        return _empty_answer(a, precision)
    with torch._C._DisableAutocast():
        return _shaped_like(a, *routing.eigh(EighCall(_as_batch(a), precision)))


def _eigvalsh(a: Tensor, precision: str) -> Tensor:
    if a.numel() == 0:
        return _empty_values(a, precision)
    with torch._C._DisableAutocast():
        return routing.eigvalsh(EighCall(_as_batch(a), precision)).contiguous().view(a.shape[:-1])


def _eigh_many(tensors: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    with torch.cuda.device_of(tensors[0]), torch._C._DisableAutocast():
        answers = many.solve([_as_batch(a) for a in tensors])
    answers = [_shaped_like(a, *answer) for a, answer in zip(tensors, answers, strict=True)]
    return [values for values, _ in answers], [vectors for _, vectors in answers]


def _as_batch(a: Tensor) -> Tensor:
    return a.reshape(-1, *a.shape[-2:]).contiguous()


def _shaped_like(a: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Q is column-major, like torch's. Our kernels leave it so, and then this copies nothing."""
    return values.contiguous().view(a.shape[:-1]), vectors.mT.contiguous().view(a.shape).mT


def _empty_values(a: Tensor, precision: str) -> Tensor:
    return a.new_empty(a.shape[:-1], dtype=a.dtype.to_real())


def _empty_answer(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    return _empty_values(a, precision), a.new_empty(a.shape).mT


def _empty_answers(tensors: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    return [_empty_values(a, "high") for a in tensors], [a.new_empty(a.shape).mT for a in tensors]


def _batched(info: Any, dims: tuple[int, None], a: Tensor, precision: str) -> tuple[Any, Any]:
    return eigh(a.movedim(dims[0], 0), precision), (0, 0)


def _over_gaps(coupling: Tensor, values: Tensor) -> Tensor:
    """coupling[i, j] / (L[j] − L[i]) off the diagonal, with 0/0 taken as 0.

    So a loss that depends on the eigenvalues alone has a finite gradient where they repeat.
    """
    coupling = coupling - torch.diag_embed(coupling.diagonal(dim1=-2, dim2=-1))
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return coupling / torch.where((gaps == 0) & (coupling == 0), 1, gaps)


class DifferentiableEigh(torch.autograd.Function):
    """Adds what an operator's own rule lacks: forward mode, and torch.func's transforms."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
        values, vectors = eigh(a, precision)
        return values.detach(), vectors.detach()  # Autograd would forbid changing views in place.

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*output)
        ctx.save_for_forward(*output)

    @staticmethod
    def backward(ctx: Any, values_grad: Tensor, vectors_grad: Tensor) -> tuple[Tensor, None]:
        values, q = ctx.saved_tensors
        turn = q.mH @ vectors_grad
        inner = _over_gaps((turn - turn.mH) / 2, values) + torch.diag_embed(values_grad)
        return q @ inner @ q.mH, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> tuple[Tensor, Tensor]:
        values, q = ctx.saved_tensors
        inner = q.mH @ tangent @ q
        return inner.diagonal(dim1=-2, dim2=-1).real.clone(), q @ _over_gaps(inner, values)


for _name, _run, _fake in (
    ("kernelcup::eigh", _eigh, _empty_answer),
    ("kernelcup::eigvalsh", _eigvalsh, _empty_values),
    ("kernelcup::eigh_many", _eigh_many, _empty_answers),
):
    torch.library.impl(_name, "default", _run)
    torch.library.register_fake(_name, _fake)
torch.library.register_vmap("kernelcup::eigh", _batched)
torch.library.register_autograd(
    "kernelcup::eigh", DifferentiableEigh.backward, setup_context=DifferentiableEigh.setup_context
)

"""`eigh`: torch.linalg.eigh for real matrices, as a torch operator with gradients."""

from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import cusolver, involution, small, syevd

Precision = Literal["high", "fast"]
PRECISIONS = get_args(Precision)


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(a: Tensor, *, precision: Precision = "high") -> Eigh:
    """The eigenvalues [..., n], ascending, and the eigenvectors [..., n, n], in columns.

    `a` is fp32 or fp64, [..., n, n], with any strides. Only its lower triangle is read, and it is
    left as it was. fp32 on an NVIDIA GPU is solved by our kernels, and the rest by torch.

    With u = max(n, 32)·2⁻²³ and the matrix 1-norm, "high" keeps ‖AQ − QL‖/‖A‖ and ‖QᵀQ − I‖ under
    5u. "fast" may work in fp16, and keeps them under 200u and 100u.

    Our kernels raise nothing for a matrix that holds NaN or Inf: its eigenvalues are NaN, and the
    rest of its batch is unharmed. The gradient is symmetric, as torch's is.
    """
    if not isinstance(a, Tensor):
        raise TypeError(f"eigh takes a tensor, not {type(a).__name__}")
    if a.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"eigh takes real matrices in float32 or float64, not {a.dtype}")
    if a.layout != torch.strided:
        raise TypeError(f"eigh takes dense matrices, not {a.layout}")
    if a.dim() < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"eigh takes square matrices [..., n, n], not shape {list(a.shape)}")
    if precision not in PRECISIONS:
        raise ValueError(f'precision must be "high" or "fast", not {precision!r}')
    # The compiler traces the operator itself, since it cannot trace a forward-mode rule.
    if torch.compiler.is_compiling() or not _may_be_differentiated(a):
        return Eigh(*_operator(a, precision))
    return Eigh(*_Differentiable.apply(a, precision))


def _may_be_differentiated(a: Tensor) -> bool:
    return (
        a.requires_grad
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad.unpack_dual(a).tangent is not None
    )


def _general(a: Tensor, precision: str, started: syevd.Speculation = None) -> tuple[Tensor, Tensor]:
    if small.supports(a):
        return small.solve(a, precision)
    if syevd.supports(a, precision):
        return syevd.solve(a, precision, started)
    if not a.is_cuda:
        return torch.linalg.eigh(a)
    if precision == "high":
        values, vectors = cusolver.xsyev_batched(a)
        return values, _orthogonalised(vectors)
    if a.shape[-1] <= 32:
        return cusolver.syevj_batched(a)
    return cusolver.xsyev_batched(a)


def _orthogonalised(q: Tensor) -> Tensor:
    """One Newton–Schulz step. cuSOLVER's vectors are up to 20u from orthogonal on hard matrices."""
    wide = q.double()
    defect = wide.mT @ wide
    del wide
    defect.diagonal(dim1=-2, dim2=-1).sub_(1)
    return (defect.float() @ q.mT).mul_(-0.5).add_(q.mT).mT


def _route(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    """The routes of submission.py; the involution path is too rough for "high"."""
    if precision == "high" or not involution.worth_probing(a):
        return _general(a, precision)
    probe = involution.Probe(a)
    started = syevd.speculative_start(a, cancelled=probe.answer)
    if probe.wait():
        return involution.solve(a, lambda rest: _general(rest, precision))
    return _general(a, precision, started)


# Defined piece by piece: torch.library.custom_op adds more host time than a small solve takes.
_NAME = "kernelcup::eigh"
torch.library.define(
    _NAME, "(Tensor a, str precision) -> (Tensor, Tensor)", tags=torch.Tag.pt2_compliant_tag
)
_operator = torch.ops.kernelcup.eigh.default


def _solve(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    if a.numel() == 0:
        return _empty_answer(a, precision)
    if a.dtype != torch.float32 or not jit.can_launch(a.device):
        values, vectors = torch.linalg.eigh(a)
    else:
        n = a.shape[-1]
        with torch.cuda.device_of(a), torch._C._DisableAutocast():
            values, vectors = _route(a.reshape(-1, n, n).contiguous(), precision)
    # Q is column-major, like torch's. Our kernels leave it so, and then this copies nothing.
    return values.contiguous().view(a.shape[:-1]), vectors.mT.contiguous().view(a.shape).mT


def _empty_answer(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape[:-1]), a.new_empty(a.shape).mT


def _batched(info: Any, dims: tuple[int, None], a: Tensor, precision: str) -> tuple[Any, Any]:
    return _operator(a.movedim(dims[0], 0), precision), (0, 0)


def _over_gaps(coupling: Tensor, values: Tensor) -> Tensor:
    """coupling[i, j] / (L[j] − L[i]), with 0/0 taken as 0.

    So a loss that depends on the eigenvalues alone has a finite gradient where they repeat.
    """
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return coupling / torch.where((gaps == 0) & (coupling == 0), 1, gaps)


class _Differentiable(torch.autograd.Function):
    """Adds what an operator's own rule lacks: forward mode, and torch.func's transforms."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, precision: str) -> tuple[Tensor, Tensor]:
        values, vectors = _operator(a, precision)
        return values.detach(), vectors.detach()  # Autograd would forbid changing views in place.

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*output)
        ctx.save_for_forward(*output)

    @staticmethod
    def backward(ctx: Any, values_grad: Tensor, vectors_grad: Tensor) -> tuple[Tensor, None]:
        values, q = ctx.saved_tensors
        turn = q.mT @ vectors_grad
        inner = _over_gaps((turn - turn.mT) / 2, values) + torch.diag_embed(values_grad)
        return q @ inner @ q.mT, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> tuple[Tensor, Tensor]:
        values, q = ctx.saved_tensors
        inner = q.mT @ tangent @ q
        change = inner.diagonal(dim1=-2, dim2=-1).clone()
        return change, q @ _over_gaps(inner - torch.diag_embed(change), values)


torch.library.impl(_NAME, "default", _solve)
torch.library.register_fake(_NAME, _empty_answer)
torch.library.register_vmap(_NAME, _batched)
torch.library.register_autograd(
    _NAME, _Differentiable.backward, setup_context=_Differentiable.setup_context
)

"""`eigh`, `eigvalsh` and `eigh_many`, which stand in for torch.linalg's."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver import operators

Precision = Literal["high", "fast"]
PRECISIONS = get_args(Precision)
_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(a: Tensor, *, precision: Precision = "high") -> Eigh:
    """The eigenvalues [..., n], ascending, and the eigenvectors [..., n, n], in columns.

    `a` is real symmetric or complex Hermitian, [..., n, n], with any strides. Only its lower
    triangle is read, and it is left as it was.

    `precision` counts for fp32 alone. With u = max(n, 32)·2⁻²³ and the matrix 1-norm, "high" keeps
    ‖AQ − QL‖/‖A‖ and ‖QᵀQ − I‖ under 5u. "fast" may work in fp16, and keeps them under 200u and
    100u.

    Nothing is raised for a matrix that holds NaN or Inf: its eigenvalues are NaN, and the rest of
    its batch is unharmed. The gradient is symmetric, as torch's is.
    """
    _check("eigh", a, precision)
    # The compiler traces the operator itself, since it cannot trace a forward-mode rule.
    if torch.compiler.is_compiling() or not _may_be_differentiated(a):
        return Eigh(*operators.eigh(a, precision))
    return Eigh(*operators.DifferentiableEigh.apply(a, precision))


def eigvalsh(a: Tensor, *, precision: Precision = "high") -> Tensor:
    """`eigh`'s eigenvalues alone. The vectors are skipped, unless a derivative needs them."""
    _check("eigvalsh", a, precision)
    if _may_be_differentiated(a):
        return eigh(a, precision=precision).eigenvalues
    return operators.eigvalsh(a, precision)


def eigh_many(matrices: Iterable[Tensor]) -> list[Eigh]:
    """`[eigh(a) for a in matrices]`, solved together. Shapes, types and devices may differ."""
    matrices = list(matrices)
    groups: dict[torch.device, dict[tuple[object, ...], list[int]]] = {}
    answers: dict[int, Eigh] = {}
    for i, a in enumerate(matrices):
        _check("eigh_many", a, "high")
        if a.numel() == 0 or _may_be_differentiated(a):
            answers[i] = eigh(a)
        else:
            groups.setdefault(a.device, {}).setdefault((a.dtype, *a.shape), []).append(i)
    for alike in groups.values():
        stacks = [torch.stack([matrices[i] for i in group]) for group in alike.values()]
        for group, values, vectors in zip(
            alike.values(), *operators.eigh_many(stacks), strict=True
        ):
            answers.update({i: Eigh(values[k], vectors[k]) for k, i in enumerate(group)})
    return [answers[i] for i in range(len(matrices))]


def _check(function: str, a: Tensor, precision: str) -> None:
    if not isinstance(a, Tensor):
        raise TypeError(f"{function} takes a tensor, not {type(a).__name__}")
    if a.dtype not in _DTYPES:
        raise TypeError(f"{function} takes float32, float64 or their complex types, not {a.dtype}")
    if a.layout != torch.strided:
        raise TypeError(f"{function} takes dense matrices, not {a.layout}")
    if a.dim() < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{function} takes square matrices [..., n, n], not shape {list(a.shape)}")
    if precision not in PRECISIONS:
        raise ValueError(f'precision must be "high" or "fast", not {precision!r}')


def _may_be_differentiated(a: Tensor) -> bool:
    if a.requires_grad and torch.is_grad_enabled():
        return True
    return not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad.unpack_dual(a).tangent is not None
    )

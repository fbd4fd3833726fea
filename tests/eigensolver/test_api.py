"""kernelcup.kernels.eigh stands in for torch.linalg.eigh."""

import pytest
import torch

from kernelcup.kernels import eigh
from tests.eigensolver.hard_matrices import errors

# Raised inside torch, when forward mode or the compiler is first imported.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script")


def symmetric(*shape, dtype=torch.float32, device="cpu"):
    a = torch.randn(*shape, shape[-1], dtype=dtype, generator=torch.manual_seed(len(shape)))
    return (a + a.mT).to(device)


def loss(solver, a):
    values, q = solver((a + a.mT) / 2)
    weights = torch.arange(a.shape[-1], dtype=a.dtype, device=a.device)
    return (values**3).sum() + (q**2 * weights.outer(weights.sqrt())).sum()


@pytest.mark.parametrize("shape", [(5,), (1, 1), (2, 3, 20), (2, 1, 2, 40)])
def test_any_leading_dimensions(kernel_device, shape):
    a = symmetric(*shape, device=kernel_device)
    answer = eigh(a)
    assert answer.eigenvalues.shape == shape and answer.eigenvectors.shape == a.shape
    assert max(units.max() for units in errors(a, *answer)) < 5


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.mT,
        lambda a: a[::2, :, ::2, ::2],
        lambda a: a[..., 1:, 1:],
        lambda a: a.transpose(0, 1),
        lambda a: a[:1].expand(3, -1, -1, -1),
        lambda a: a.permute(2, 3, 0, 1),
    ],
)
def test_reads_the_lower_triangle_through_any_strides(kernel_device, view):
    a = view(torch.randn(4, 4, 10, 10, generator=torch.manual_seed(0)).to(kernel_device))
    before = a.clone()
    answer = eigh(a)
    assert torch.equal(a, before)
    assert max(units.max() for units in errors(a.tril() + a.tril(-1).mT, *answer)) < 5


@pytest.mark.parametrize(("precision", "allowed"), [("high", 5), ("fast", 100)])
def test_the_general_solver_keeps_the_same_promises(kernel_device, precision, allowed):
    a = symmetric(3, 67, device=kernel_device)
    given = a + torch.full_like(a, torch.nan).triu(1)
    given[1, 40, 3] = torch.inf
    values, q = eigh(given, precision=precision)
    assert values[1].isnan().all()
    assert max(units.max() for units in errors(a[::2], values[::2], q[::2])) < allowed


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_cpu_goes_to_torch(dtype):
    a = symmetric(3, 70, dtype=dtype)
    assert all(map(torch.equal, eigh(a), torch.linalg.eigh(a)))


@pytest.mark.parametrize("shape", [(0, 4, 4), (2, 0, 4, 4), (3, 0, 0), (0, 0)])
def test_empty_input(kernel_device, shape):
    a = torch.empty(shape, device=kernel_device, requires_grad=True)
    values, q = eigh(a)
    assert values.shape == shape[:-1] and q.shape == shape
    values.sum().backward()
    assert a.grad.shape == shape


@pytest.mark.parametrize(
    ("a", "error", "cause"),
    [
        (torch.ones(2, 3), ValueError, r"square.*\[2, 3\]"),
        (torch.ones(3), ValueError, "square"),
        (torch.ones(2, 2, dtype=torch.complex64), TypeError, "complex64"),
        (torch.ones(2, 2, dtype=torch.int64), TypeError, "int64"),
        (torch.ones(2, 2, dtype=torch.bfloat16), TypeError, "bfloat16"),
        (torch.eye(2).to_sparse(), TypeError, "dense"),
        ([[1.0]], TypeError, "list"),
    ],
)
def test_bad_input_is_named(a, error, cause):
    with pytest.raises(error, match=cause):
        eigh(a)


def test_an_unknown_precision_is_named():
    with pytest.raises(ValueError, match="'highest'"):
        eigh(torch.eye(2), precision="highest")


def test_derivatives_agree_with_finite_differences():
    a = symmetric(2, 4, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(lambda a: loss(eigh, a), a, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda a: loss(eigh, a), a)


def test_the_gradient_through_our_kernel_is_torchs(kernel_device):
    a = symmetric(3, 20, device=kernel_device).requires_grad_()
    (ours,) = torch.autograd.grad(loss(eigh, a), a)
    (exact,) = torch.autograd.grad(loss(torch.linalg.eigh, a.double()), a)
    assert (ours - exact).norm() < 1e-4 * exact.norm()


def test_repeated_eigenvalues_have_a_finite_gradient():
    a = torch.eye(4, requires_grad=True)
    eigh(a).eigenvalues.sum().backward()
    torch.testing.assert_close(a.grad, torch.eye(4))


def test_the_answer_is_laid_out_like_torchs_and_may_be_changed(kernel_device):
    a = symmetric(3, 5, device=kernel_device).requires_grad_()
    for ours, exact in zip(eigh(a), torch.linalg.eigh(a), strict=True):
        assert ours.stride() == exact.stride()
        torch.testing.assert_close(ours.abs_(), exact.abs())


def test_torch_func():
    a = symmetric(3, 4, dtype=torch.float64)
    ours, exact = (
        torch.vmap(torch.func.hessian(lambda a, solver=solver: loss(solver, a)), 2)(a.movedim(0, 2))
        for solver in (eigh, torch.linalg.eigh)
    )
    torch.testing.assert_close(ours, exact)


def test_the_operator_is_well_formed(kernel_device):
    a = symmetric(2, 3, 6, device=kernel_device).mT.requires_grad_()
    torch.library.opcheck(torch.ops.kernelcup.eigh.default, (a, "high"))


def test_compiles_to_one_graph_with_gradients(kernel_device):
    backend = "inductor" if kernel_device == "cuda" else "aot_eager"
    compiled = torch.compile(lambda a: loss(eigh, a), fullgraph=True, backend=backend)
    for batch in (2, 5):
        a = symmetric(batch, 6, device=kernel_device).requires_grad_()
        ours, eager = (torch.autograd.grad(x, a) for x in (compiled(a), loss(eigh, a)))
        torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-3)

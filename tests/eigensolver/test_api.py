"""eigh, eigvalsh and eigh_many stand in for torch.linalg's functions."""

import pytest
import torch

from kernelcup.kernels import eigh, eigh_many, eigvalsh
from tests.eigensolver.hard_matrices import HARD, covariances, errors, frobenius_errors, hard_batch

# Raised inside torch, when forward mode or the compiler is first imported.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script")
DTYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]


def symmetric(*shape, dtype=torch.float32, device="cpu"):
    a = torch.randn(*shape, shape[-1], dtype=dtype, generator=torch.manual_seed(len(shape)))
    return (a + a.mH).to(device)


def loss(solver, a):
    values, q = solver((a + a.mH) / 2)
    weights = torch.arange(a.shape[-1], dtype=values.dtype, device=a.device)
    return (values**3).sum() + ((q * q.conj()).real * weights.outer(weights.sqrt())).sum()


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


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "n"), [(3, 3), (3, 20), (3, 33), (20, 70)])
def test_in_every_type_nan_spoils_only_its_own_matrix(device, dtype, batch, n):
    a = covariances(batch, n, dtype, device)
    given = a + torch.full_like(a, torch.nan).triu(1)
    given[0, 2, 1], given[1, 1, 1] = torch.nan, torch.inf
    (values, q), alone = eigh(given), eigvalsh(given)
    assert values.dtype == alone.dtype == dtype.to_real() and q.dtype == dtype
    assert values[:2].isnan().all() and alone[:2].isnan().all()
    assert torch.maximum(*frobenius_errors(a[2:], values[2:], q[2:])).max() < 20
    assert (alone - values)[2:].abs().max() < 20 * torch.finfo(dtype).eps * values[2:].max()


@pytest.mark.parametrize(
    ("n", "precision", "allowed"),
    [
        *((n, "high", 1) for n in (3, 30, 67)),
        *(pytest.param(n, "high", 1, marks=pytest.mark.gpu) for n in (6, 64, 600, 1100)),
        *(pytest.param(n, "fast", 100, marks=pytest.mark.gpu) for n in (32, 176, 257, 1100)),
    ],
)
def test_eigvalsh_on_hard_matrices(kernel_device, n, precision, allowed):
    a = hard_batch(n, [*HARD][:: 1 if kernel_device == "cuda" or n < 64 else 12]).to(kernel_device)
    values, exact = eigvalsh(a, precision=precision), torch.linalg.eigvalsh(a.double())
    unit = max(n, 32) * 2.0**-23 * torch.linalg.matrix_norm(a, 1)
    assert ((values - exact).abs().amax(1) <= allowed * unit).all() and (values.diff() >= 0).all()


def test_eigh_many_answers_in_the_order_given(kernel_device):
    shapes = [(70,), (3,), (2, 66), (0,), (70,), (20,)]
    if kernel_device == "cuda":
        shapes += [(n,) for n in (3072, 1500, 1500, 1100, 700, 512, 300, 200, 100, 2048)]
    matrices = [symmetric(*shape, device=kernel_device) + i for i, shape in enumerate(shapes)]
    matrices += [matrices[1].double(), matrices[5].clone().requires_grad_()]
    answers = eigh_many(iter(matrices))
    for a, (values, q) in zip(matrices, answers, strict=True):
        assert values.shape == a.shape[:-1] and q.dtype == a.dtype
        assert q.requires_grad == a.requires_grad
        assert a.numel() == 0 or max(units.max() for units in errors(a, values, q)) < 5
    assert eigh_many([]) == []


@pytest.mark.parametrize("dtype", DTYPES)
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
        (torch.ones(2, 2, dtype=torch.int64), TypeError, "int64"),
        (torch.ones(2, 2, dtype=torch.bfloat16), TypeError, "bfloat16"),
        (torch.eye(2).to_sparse(), TypeError, "dense"),
        ([[1.0]], TypeError, "list"),
    ],
)
def test_bad_input_is_named(a, error, cause):
    for function in (eigh, eigvalsh, lambda a: eigh_many([torch.eye(2), a])):
        with pytest.raises(error, match=cause):
            function(a)


def test_an_unknown_precision_is_named():
    with pytest.raises(ValueError, match="'highest'"):
        eigh(torch.eye(2), precision="highest")


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_derivatives_agree_with_finite_differences(dtype):
    a = symmetric(2, 4, dtype=dtype).requires_grad_()
    assert torch.autograd.gradcheck(lambda a: eigvalsh(a + a.mH), a, check_forward_ad=True)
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
    torch.library.opcheck(torch.ops.kernelcup.eigvalsh.default, (a.detach(), "high"))
    torch.library.opcheck(torch.ops.kernelcup.eigh_many.default, ([a.detach(), a[0].detach()],))


def test_compiles_to_one_graph_with_gradients(kernel_device):
    backend = "inductor" if kernel_device == "cuda" else "aot_eager"
    compiled = torch.compile(lambda a: loss(eigh, a), fullgraph=True, backend=backend)
    for batch in (2, 5):
        a = symmetric(batch, 6, device=kernel_device).requires_grad_()
        ours, eager = (torch.autograd.grad(x, a) for x in (compiled(a), loss(eigh, a)))
        torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_eigvalsh_and_eigh_many_compile_to_one_graph(requires_grad):
    def traces(a):
        return eigvalsh(a).sum() + sum(values.sum() for values, _ in eigh_many([a, a[1:, 1:], a]))

    a = symmetric(5).requires_grad_(requires_grad)
    total = torch.compile(traces, fullgraph=True, backend="aot_eager")(a)
    torch.testing.assert_close(total, 4 * a.trace() - a[0, 0])
    assert total.requires_grad == requires_grad

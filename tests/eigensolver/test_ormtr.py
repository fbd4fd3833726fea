import pytest
import torch
from torch.nn.functional import pad

from kernelcup.kernels.eigensolver import ormtr, sketch
from tests.eigensolver.reference import ormtr as reference
from tests.emulator import H100

FP16, FP32 = torch.float16, torch.float32


def random_reflectors(n, dtype, generator):
    """Three sets: random ones, nearly parallel ones, and random ones with every third skipped."""
    tails = torch.randn(3, n, n, generator=generator).triu(2)
    tails[1] = torch.ones(n, n).triu(2) + 0.01 * tails[1]
    tails /= tails.norm(dim=2, keepdim=True).clamp(min=1)
    v = tails + torch.diag(torch.ones(n - 1), 1)
    v *= 0.5 + 0.5 * torch.rand(3, n, 1, generator=generator)
    v[2, ::3] = 0
    v[:, n - 2 :] = 0
    v = pad(v, (0, -n % 16, 0, -n % 16)).to(dtype)
    return v, (2 / v.double().square().sum(2)).nan_to_num(posinf=0).float()


def random_problem(n, dtype, device):
    """Reflectors, taus and eigenvectors laid out as the pipeline does, and the exact Q."""
    generator = torch.Generator().manual_seed(n)
    v, taus = random_reflectors(n, dtype, generator)
    z = torch.linalg.qr(torch.randn(3, n, n, generator=generator, dtype=torch.float64)).Q
    rows = pad(z.mT, (0, -n % 16, 0, -n % 16)).to(device, dtype).contiguous()
    exact = z.clone()
    for k in reversed(range(n)):
        row = v[:, k, None, :n].double()
        exact.baddbmm_(-taus[:, k, None, None] * row.mT, row @ exact)
    return v.to(device), taus.to(device), rows[:, :n, :n].mT, exact.to(device)


def orthogonality(q):
    n = q.shape[-1]
    defect = q.double().mT @ q.double() - torch.eye(n, device=q.device)
    return torch.linalg.matrix_norm(defect, 1).max() / (max(n, 32) * 2**-23)


def column_error(q, exact):
    return (q - exact).norm(dim=1).max()


@pytest.mark.parametrize("kernel_device", [{}, {"order": "reverse"}], indirect=True)
@pytest.mark.parametrize(("dtype", "tolerance"), [(FP16, 2**-11 + 5e-6), (FP32, 5e-6)])
@pytest.mark.parametrize("n", [33, 128, 200, 300])
def test_larft_matches_the_reference(kernel_device, n, dtype, tolerance):
    v, taus, _, _ = random_problem(n, dtype, kernel_device)
    expected = reference.larft(v.double(), taus)
    larft = ormtr.AsyncLarft(v, taus)
    for finished in [(2, 0), (1, 130), taus.shape]:
        with larft.beside(finished[0], min(finished[1], taus.shape[1])):
            pass
    u_matrix = larft.result()
    if dtype == FP32:
        u_matrix = u_matrix.view(FP16).view(3, 2, *v.shape[1:]).float().sum(1) / 256
    for first in range(0, n, reference.PANEL):
        ours, theirs = (
            u[:, first : first + reference.PANEL, first:].float() for u in (u_matrix, expected)
        )
        assert ((ours - theirs).norm(dim=2) <= tolerance * theirs.norm(dim=2)).all()


def few_sms(order):
    """So that a persistent block takes several matrices."""
    return {"order": order, "gpu": H100._replace(sm_count=4)}


@pytest.mark.parametrize(
    ("n", "dtype", "error", "units", "kernel_device"),
    [
        (100, FP16, 1.5e-3, 2, {}),
        (161, FP16, 1.5e-3, 2, few_sms("forward")),
        (290, FP16, 1.5e-3, 2, few_sms("reverse")),
        (500, FP16, 1.5e-3, 2, few_sms("random")),
        (530, FP16, 1.5e-3, 2, few_sms("random")),
        (33, FP32, 2e-6, 2.5, {}),
        (330, FP32, 4e-6, 2.5, few_sms("random")),
        pytest.param(1030, FP16, 2e-3, 2, {}, marks=pytest.mark.gpu),
        pytest.param(1030, FP32, 1e-5, 2.5, {}, marks=pytest.mark.gpu),
    ],
    indirect=["kernel_device"],
)
def test_back_transform_is_accurate_and_orthogonal(kernel_device, n, dtype, error, units):
    v, taus, z, exact = random_problem(n, dtype, kernel_device)
    oracle = reference.apply(v, reference.larft(v, taus), z)
    q = ormtr.apply(v, ormtr.larft(v, taus), z)
    assert q.dtype == torch.float32
    for result in (oracle, q):
        assert column_error(result, exact) < error
        assert orthogonality(result) < units


@pytest.mark.parametrize("kernel_device", [few_sms("random")], indirect=True)
@pytest.mark.parametrize(
    "n", [280, 530, *(pytest.param(n, marks=pytest.mark.gpu) for n in (340, 410, 500))]
)
def test_a_check_flags_the_matrix_with_one_wrong_eigenvalue(kernel_device, monkeypatch, n):
    monkeypatch.setattr(sketch, "SEED", 1)
    v, taus, z, exact = random_problem(n, FP16, kernel_device)
    values = torch.linspace(-1, 1, n, device=kernel_device).repeat(3, 1)
    a = (exact * values[:, None] @ exact.mT).float().contiguous()
    # These are 0.5 and 1.7 times the limit.
    errors = 0.03 * torch.linalg.matrix_norm(a, 1) / n**0.5
    values[0, 7] += 0.5 * errors[0]
    values[2, -1] += 1.7 * errors[2]
    sketched, flags = sketch.allocate(a, a.new_ones(3)), a.new_zeros(3, dtype=torch.bool)
    sketch.fill(sketched, a)
    q = ormtr.apply(v, ormtr.larft(v, taus), z, check=sketch.check(sketched, values, 0.03, flags))
    assert column_error(q, exact) < 1.5e-3
    assert flags.tolist() == [False, False, True]


@pytest.mark.parametrize("dtype", [FP16, FP32])
def test_nan_stays_in_its_matrix_and_any_layout_works(kernel_device, dtype):
    v, taus, z, exact = random_problem(70, dtype, kernel_device)
    v[1], taus[1], z[1] = torch.nan, torch.nan, torch.nan
    q = ormtr.apply(v, ormtr.larft(v, taus), z.contiguous())
    assert column_error(q[::2], exact[::2]) < 1.5e-3


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [FP16, FP32])
@pytest.mark.parametrize(("n", "copies"), [(33, 23_000), (200, 700), (500, 100), (650, 40)])
def test_every_matrix_of_a_large_batch_gets_the_same_bits(n, copies, dtype):
    v, taus, z, exact = random_problem(n, dtype, "cuda")
    v, taus, z = v.repeat(copies, 1, 1), taus.repeat(copies, 1), z.repeat(copies, 1, 1)
    q = ormtr.apply(v, ormtr.larft(v, taus), z).unflatten(0, (copies, 3))
    assert column_error(q[0], exact) < 2e-3
    assert q.eq(q[0]).all()

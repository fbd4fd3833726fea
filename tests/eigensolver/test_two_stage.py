import pytest
import torch

from kernelcup.kernels.eigensolver import many, ormtr, syevd, two_stage
from kernelcup.kernels.eigensolver.ormtr import product
from kernelcup.kernels.eigensolver.two_stage import sy2sb
from tests.eigensolver.hard_matrices import (
    HARD,
    covariances,
    errors,
    frobenius_errors,
    hard_batch,
    lower_only,
)
from tests.emulator import H100

EPSILON = 2.0**-23


def with_sms(count, order="random"):
    return {"gpu": H100._replace(sm_count=count), "order": order}


def assert_reduced(a):
    band, reflectors, taus, scales = sy2sb.reduce(lower_only(a))
    n, padded, norm = a.shape[1], band.shape[1], torch.linalg.matrix_norm
    q = torch.eye(padded, dtype=torch.float64, device=a.device).repeat(len(a), 1, 1)
    for v, tau in zip(reflectors.double().split(1, 1), taus.split(1, 1), strict=True):
        q -= (q @ v.mT) * (tau[..., None] * v)
    lower = sum(x[:, : padded - k].double().diag_embed(-k) for k, x in enumerate(band.unbind(2)))
    scaled = torch.nn.functional.pad(a.double() * scales[:, None, None], (0, padded - n) * 2)
    assert (norm(scaled @ q - q @ (lower + lower.tril(-1).mT)) <= 10 * EPSILON * norm(scaled)).all()
    assert (norm(q.mT @ q - torch.eye(padded, device=a.device)) <= 3 * EPSILON * n**0.5).all()
    assert not lower[:, n:].any() and not q[:, n:, :n].any()  # The padding stays apart.


@pytest.mark.parametrize(
    ("kernel_device", "n"),
    # Four blocks of rows for a CTA; CTAs that leave the all-reduces; CTAs that own no rows.
    [(with_sms(3, "reverse"), 290), (with_sms(12), 352), (with_sms(9), 130)],
    indirect=["kernel_device"],
)
def test_the_band_is_similar_to_the_matrix(kernel_device, n):
    assert_reduced(covariances(1, n, device=kernel_device))


@pytest.mark.parametrize("kernel_device", [with_sms(2)], indirect=True)
@pytest.mark.parametrize("names", [list(HARD)[i::16][:2] for i in range(8)], ids="+".join)
def test_panels_of_any_rank_and_grading(kernel_device, names):
    assert_reduced(hard_batch(75, names).to(kernel_device))


def test_a_panel_whose_pivots_hide_its_condition(kernel_device):
    """Kahan's matrix has moderate pivots, and is singular to working precision."""
    kahan = (torch.eye(32) - 0.8 * torch.ones(32, 32).triu(1)) * 0.8 ** torch.arange(32)[:, None]
    a = torch.zeros(96, 96)
    a[32:, :32] = torch.linalg.qr(covariances(1, 64)[0, :, :32]).Q @ kahan
    assert_reduced((a + a.T)[None].to(kernel_device))


@pytest.mark.parametrize("kernel_device", [with_sms(12)], indirect=True)
def test_orgtr_multiplies_out_what_larfb_applies(kernel_device):
    _, reflectors, taus, _ = sy2sb.reduce(covariances(2, 288, device=kernel_device))
    ormtr.orgtr(reflectors.clone(), taus, q := torch.empty_like(reflectors), 12)
    u, eye = ormtr.larft(reflectors, taus), torch.eye(288, device=kernel_device).repeat(2, 1, 1)
    torch.testing.assert_close(q, ormtr.apply(reflectors, u, eye), rtol=0, atol=5 * EPSILON)


@pytest.mark.parametrize(
    ("kernel_device", "n"), [({}, 160), (with_sms(2), 288)], indirect=["kernel_device"]
)
def test_the_split_product_is_as_accurate_as_fp32(kernel_device, n):
    x, y = torch.linalg.qr(covariances(4, n, device=kernel_device)).Q.contiguous().chunk(2)
    product.split(halves := y * (1 - 1e-5))
    product.multiply(x, halves, out := torch.empty_like(x))
    assert torch.linalg.matrix_norm(out - x.double() @ y.double().mT).max() < 4 * EPSILON * n**0.5


@pytest.mark.parametrize("kernel_device", [with_sms(4)], indirect=True)
def test_a_batch_in_parts_with_a_matrix_that_is_not_finite(kernel_device, monkeypatch):
    monkeypatch.setattr(two_stage, "_LEAST_ORDER_IN_PARTS", 0)
    a = covariances(3, 150, device=kernel_device)
    a[0, 100, 3] = torch.inf
    assert two_stage.beats_fp32(a)
    values, vectors = syevd.solve(lower_only(a), "high")
    assert values[0].isnan().all()
    assert torch.maximum(*frobenius_errors(a[1:], values[1:], vectors[1:])).max() < 20
    assert torch.equal(syevd.eigenvalues(a, "high")[1:], values[1:])


@pytest.mark.parametrize("kernel_device", [with_sms(2)], indirect=True)
def test_a_list_whose_larger_matrices_take_two_stages(kernel_device, monkeypatch):
    monkeypatch.setattr(two_stage, "_LEAST_ORDER_IN_PARTS", 0)
    monkeypatch.setattr(two_stage, "_LEAST_CROWDED_ORDER", 100)
    batches = [covariances(1, n, device=kernel_device) for n in (130, 70, 150)]
    assert [two_stage.beats_fp32(a, crowded=True) for a in batches] == [True, False, True]
    for a, answer in zip(batches, many.solve(batches), strict=True):
        assert max(errors(a, *answer)) < 5


@pytest.mark.gpu
def test_calls_on_two_matrices_by_turns_repeat_their_bits():
    """With one matrix, a read that comes too early would find the last call's equal values."""
    pair = covariances(2, 4096, device="cuda").split(1)
    answers = [syevd.solve(a, "high") for a in pair]
    assert all(max(errors(a, *answer)) < 5 for a, answer in zip(pair, answers, strict=True))
    for call in range(60):
        assert all(map(torch.equal, syevd.solve(pair[call % 2], "high"), answers[call % 2])), call


@pytest.mark.gpu
@pytest.mark.parametrize("n", [777, 1100])
def test_hard_matrices(n):
    for name, a in zip(HARD, hard_batch(n).cuda().split(1), strict=True):
        assert two_stage.beats_fp32(a)
        assert max(errors(a, *syevd.solve(a, "high"))) < 5, name

import pytest
import torch

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import sb2st
from tests.emulator import H100

EPSILON = 2.0**-23


def random_band(batch, n):
    band = torch.randn(batch, n, sb2st.BAND + 1, generator=torch.Generator().manual_seed(n))
    return band * (torch.arange(n)[:, None] + torch.arange(sb2st.BAND + 1) < n)


def symmetric(*diagonals):
    n = diagonals[0].shape[1]
    lower = sum(torch.diag_embed(x[:, : n - k].double(), -k) for k, x in enumerate(diagonals[:n]))
    return lower + lower.tril(-1).mT


def reduced(band):
    """The reduction, and its Q."""
    reduction = sb2st.Reduction(band)
    reduction.run()
    q = torch.eye(band.shape[1], device=band.device).repeat(len(band), 1, 1)
    reduction.apply(q)
    return reduction, q


def assert_similar(band, reduction, q):
    a, t = symmetric(*band.unbind(2)), symmetric(reduction.diagonal, reduction.offdiagonal)
    n, norm = a.shape[1], torch.linalg.matrix_norm
    lengths = q.double().norm(dim=1, keepdim=True)
    assert (lengths - 1).abs().max() <= (4 + n / 16) * EPSILON
    q = q / lengths
    assert (norm(a @ q - q @ t) <= n**0.5 * EPSILON * norm(a)).all()
    assert (norm(q.mT @ q - torch.eye(n, device=q.device)) <= 0.6 * n * EPSILON).all()


@pytest.mark.parametrize(
    ("kernel_device", "batch", "n"),
    [
        ({}, 1, 32),
        ({"order": "random"}, 2, 96),
        ({"order": "reverse"}, 1, 192),
        # Two CTAs that talk through global memory, and a launch for each pass.
        ({"order": "random", "gpu": H100._replace(sm_count=2, max_cluster=1)}, 1, 288),
    ],
    indirect=["kernel_device"],
)
def test_the_tridiagonal_matrix_is_similar_to_the_band(kernel_device, batch, n):
    band = random_band(batch, n).to(kernel_device)
    assert_similar(band, *reduced(band))


def test_bands_with_little_to_chase(kernel_device):
    band = random_band(5, 64)
    band[0] = 0
    band[1, :, 1:] = 0
    band[2, :, 2:] = 0
    band[3, :, 1:] *= 1e-16
    band[4] *= torch.logspace(0, -30, 64)[:, None]
    band = band.to(kernel_device)
    assert_similar(band, *reduced(band))


@pytest.mark.parametrize("n", [128, 100])
def test_padding_stays_apart_when_zero_is_far_from_the_spectrum(kernel_device, n):
    band = random_band(3, n)
    band[:, :, 0] += 1000
    band *= torch.tensor([2.0**-30, 1, 2.0**19])[:, None, None]
    band = torch.nn.functional.pad(band, (0, 0, 0, 128 - n)).to(kernel_device)
    reduction, q = reduced(band)
    assert_similar(band, reduction, q)
    assert not reduction.diagonal[:, n:].any()
    assert not reduction.offdiagonal[:, n - 1 :].any()
    assert not q[:, n:, :n].any()


def test_a_band_that_is_not_finite_ends_and_spoils_only_itself(kernel_device):
    band = random_band(3, 64).to(kernel_device)
    band[0, 5, 7], band[1, 40, 0] = torch.nan, torch.inf
    reduction = sb2st.Reduction(band, vectors=False)
    reduction.run()
    assert reduction.diagonal.isfinite().all(1).tolist() == [False, False, True]


def test_an_order_that_the_stream_cannot_hold_is_refused(kernel_device):
    n = sb2st.BAND * 8 * (jit.current_gpu().sm_count + 1)
    assert not sb2st.supports(n)
    with pytest.raises(ValueError, match=f"order {n}"):
        sb2st.Reduction(torch.empty(1, n, sb2st.BAND + 1, device=kernel_device))


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "n"), [(1, 1024), (3, 2048), (1, 4224)])
def test_the_back_transform_can_follow_the_running_chase(batch, n):
    band, side = random_band(batch, n).cuda(), torch.cuda.Stream()
    q = torch.eye(n, device="cuda").repeat(batch, 1, 1)
    reduction = sb2st.Reduction(band)
    side.wait_stream(torch.cuda.current_stream())
    reduction.run()
    with torch.cuda.stream(side):
        reduction.apply(q)
    torch.cuda.synchronize()
    assert_similar(band, reduction, q)
    assert torch.equal(q, reduced(band)[1])

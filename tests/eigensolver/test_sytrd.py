import pytest
import torch

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.sytrd import Reduction, f16, f16_plan, f32
from kernelcup.kernels.eigensolver.sytrd.f16_plan import Stage
from reference import generate_input
from tests.eigensolver.hard_matrices import hard_batch, lower_only
from tests.eigensolver.reference import sytrd as reference
from tests.emulator import CARDS, H100, ORDERS, emulated

SHUFFLED = pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
IN_EVERY_ORDER = pytest.mark.parametrize(
    "kernel_device", [{"order": order} for order in ORDERS], indirect=True
)
KERNELS = {torch.float16: f16.reduce, torch.float32: f32.reduce}
PAIRS = [Stage(2, 1, 512)]
BACKWARD_ERRORS = {torch.float16: 2.5e-3, torch.float32: 3e-6}


def family(n, case="dense", batch=1):
    return generate_input(batch=batch, n=n, cond=1, seed=n, case=case).cpu()


def backward_errors(a, reduction):
    """‖Q·T·Qᵀ − scale·A‖ / ‖scale·A‖ on random probes, after checking the layout's zeros."""
    v, taus, d, e, scales = (part.double().cpu() for part in reduction)
    n, panels = a.shape[-1], torch.arange(v.shape[-1]) // 128
    v = v.masked_fill(panels[:, None] > panels, 0)  # These are never read.
    assert not v.tril().any() and not v[:, n - 2 :].any() and not v[:, :, n:].any()
    assert v.abs().max() <= 1
    lengths = v.square().sum(2)
    torch.testing.assert_close(taus * lengths, 2.0 * (lengths > 0).double(), atol=1e-5, rtol=0)

    v, taus, d, e = v[:, :n, :n], taus[:, :n], d[:, :n], e[:, : n - 1]
    inverse_t = (v @ v.mT).triu(1) + torch.diag_embed(torch.where(taus > 0, 1 / taus, 1))

    def times_q(x):
        return x - v.mT @ torch.linalg.solve_triangular(inverse_t, v @ x, upper=True)

    x = torch.randn(len(a), n, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    if n <= 64:  # An error of rank one would be misjudged by a quarter either way.
        x = torch.eye(n, dtype=torch.float64).expand(len(a), n, n)
    t = torch.diag_embed(d) + torch.diag_embed(e, 1) + torch.diag_embed(e, -1)
    expected = a.double() * scales[:, None, None] @ times_q(x)
    return (times_q(t @ x) - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2)).clamp_min(1e-30)


@pytest.mark.parametrize("storage", KERNELS)
def test_kernels_and_plain_torch_reduce_hard_matrices_alike(kernel_device, storage):
    a = torch.cat([hard_batch(45), 1e-30 * family(45), 1e30 * family(45), torch.zeros(1, 45, 45)])
    ours, expected = KERNELS[storage](lower_only(a).to(kernel_device)), reference.reduce(a, storage)
    assert backward_errors(a, ours).max() < BACKWARD_ERRORS[storage]
    assert backward_errors(a, expected).max() < BACKWARD_ERRORS[storage]
    assert torch.equal(ours.scales.cpu(), expected.scales)
    # Later columns drift apart: rounding errors grow in T, though not in what T stands for.
    for mine, theirs in zip(ours[:4], expected[:4], strict=True):
        mine, theirs = mine[-2, :3].float().cpu(), theirs[-2, :3].float()
        assert (mine - theirs).abs().max() <= BACKWARD_ERRORS[storage] * theirs.abs().max()


@SHUFFLED
@pytest.mark.parametrize("n", [257, 353, 512])
def test_one_sm_in_fp16(kernel_device, n):
    a = family(n, "band")
    assert backward_errors(a, f16.reduce(a.to(kernel_device))).max() < 2.5e-3


def of_rank(n, rank):
    x = family(n)[:, :, :rank]
    return x @ x.mT


@pytest.mark.parametrize(
    "kernel_device", [{"order": "random", "gpu": H100._replace(sm_count=1)}], indirect=True
)
def test_a_large_batch_ends_in_smaller_ctas_and_stops_at_each_rank(kernel_device):
    """One matrix stops in each launch, and the last has nothing to drop."""
    a = torch.cat([*(of_rank(288, rank) for rank in (3, 60, 190)), family(288)])
    given = lower_only(a).repeat(jit.current_gpu().sm_count, 1, 1).to(kernel_device)
    partial = f16.begin(given, tolerance=0.006)
    assert partial.tail
    f16.last_wave(partial)
    f16.finish(partial)
    last = Reduction(*(part[-4:] for part in partial.reduction))
    assert backward_errors(a, last).max() < 2.5e-3
    columns = (last.taus.cpu() != 0).cummax(1).indices[:, -1] + 1
    assert columns[0] <= 32 < columns[1] <= 160 < columns[2] < 286 == columns[3]


@pytest.mark.parametrize(("share", "is_dropped"), [(0.9, True), (1.1, False)])
def test_the_trailing_matrix_is_dropped_only_within_the_tolerance(kernel_device, share, is_dropped):
    """It lies behind a panel of zeros, and mostly off the diagonal."""
    n, tolerance = 160, 0.01
    a, rest = torch.zeros(1, n, n), family(n - 32)
    a[0, 0, 0] = 1
    a[:, 32:, 32:] = rest * share * tolerance / ((n + 1) / 2) ** 0.5 / rest.norm()
    partial = f16.begin(a.to(kernel_device), tolerance=tolerance)
    f16.last_wave(partial)
    assert partial.reduction.offdiagonal[0, 32].eq(0).item() == is_dropped


@SHUFFLED
@pytest.mark.parametrize(
    ("n", "stages"),
    [(1001, [(2, 1, 512)]), (513, [(8, 1, 512)]), (610, [(3, 2, 576), (4, 1, 512)])],
)
def test_clusters_in_fp16(kernel_device, n, stages):
    a, stages = family(n, "band"), [Stage(*stage) for stage in stages]
    reduction = f16.reduce(lower_only(a).to(kernel_device), stages=stages)
    assert backward_errors(a, reduction).max() < 2.5e-3


def test_the_order_of_a_clusters_warps_changes_no_bit():
    """Column 32 starts a new band in the same block, and its warp may overtake the last band's."""
    a = family(650, "band")

    def first_columns(**options):
        with emulated(**options):
            reduction = f16.begin(a, stages=[Stage(2, 1, 576)]).reduction
        return torch.cat([part[0, :96].flatten() for part in reduction[:4]])

    expected = first_columns()
    for seed in range(5):
        assert torch.equal(first_columns(order="random", seed=seed), expected)


def test_every_plan_fits_the_kernel_and_the_card():
    resident = {1: 132, 2: 66, 3: 39, 4: 30, 6: 17, 8: 15, 12: 7, 16: 7}  # of one H100
    for batch in [*range(1, 70), 10000]:
        for padded in range(544, f16_plan.largest_order(H100) + 1, 32):
            stages, size = f16_plan.plan(batch, padded, H100, resident.get), padded
            for cluster, clusters, left in stages:
                assert f16_plan.frame_side(padded) <= 8 * cluster and left < size
                assert clusters == 1 or batch * clusters <= resident[cluster]
                size = left
            assert size == 512
    assert f16_plan.plan(8, 2048, H100, resident.get) == [(6, 2, 1344), (8, 1, 512)]
    assert f16_plan.plan(60, 1024, H100, resident.get) == [(4, 1, 832), (2, 1, 512)]


def test_a_diagonal_that_belies_the_largest_entry(kernel_device):
    a = family(530, batch=3)
    a[0].fill_diagonal_(0)
    a[2, 500, 9] = a[2, 9, 500] = 1e6
    reduction = f16.reduce(lower_only(a).to(kernel_device), stages=PAIRS)
    assert torch.equal(reduction.scales.cpu(), reference.matrix_scales(a, torch.float16))
    assert backward_errors(a, reduction).max() < 2.5e-3


@SHUFFLED
@pytest.mark.parametrize("n", [113, 192])
def test_registers_in_fp32(kernel_device, n):
    a = family(n)
    assert backward_errors(a, f32.reduce(a.to(kernel_device))).max() < 3e-6


@IN_EVERY_ORDER
@pytest.mark.parametrize(("n", "cluster"), [(193, 8), (384, 1), (331, 2), (388, 4)])
def test_tiles_in_a_cluster(kernel_device, monkeypatch, n, cluster):
    monkeypatch.setattr(f32, "choose_cluster", lambda *_: (cluster, f32.BLOCK_ORDER))
    a = family(n)
    reduction = f32.reduce(lower_only(a).to(kernel_device))
    assert backward_errors(a, reduction).max() < 3e-6


@pytest.mark.parametrize(
    "kernel_device",
    [{"order": order, "gpu": H100._replace(sm_count=12)} for order in ORDERS],
    indirect=True,
)
def test_tiles_on_a_grid_and_then_in_clusters(kernel_device, monkeypatch):
    """Three matrices go in two rounds, and one that is not finite holds up none."""
    monkeypatch.setattr(f32, "_cluster_sides", lambda _: {1: 4})
    a = family(327, batch=3)
    a[1, 200, 7] = torch.inf
    reduction = f32.reduce(lower_only(a).to(kernel_device))
    assert reduction.diagonal[1, :327].isnan().all()
    assert backward_errors(a[::2], [part[::2] for part in reduction]).max() < 3e-6


def test_tiles_beyond_the_registers_and_shared_memory(kernel_device, monkeypatch):
    """20 CTAs own the 24 slices, and their registers hold 160 of the 300 tiles."""
    monkeypatch.setattr(f32, "choose_grid", lambda *_: (20, 1))
    monkeypatch.setattr(f32, "_in_shared", lambda _: 2)
    n, remaining = 1477, 1472
    a = family(n)
    scales, results = torch.zeros(1), [torch.zeros(1, 1504, 1504), *torch.zeros(3, 1, 1504)]
    given = [x.to(kernel_device) for x in (a.abs().amax((1, 2)), scales, *results)]
    reduction, gpu = Reduction(*given[2:], given[1]), jit.current_gpu()
    trailing = f32.on_grid(
        lower_only(a).to(kernel_device), n, remaining, given[0], reduction, gpu
    ).cpu()
    scale, reflectors, taus, diagonal, offdiagonal = (x[0].double().cpu() for x in given[1:])
    expected = scale * a[0].double()
    for k in range(n - remaining):
        v = reflectors[k, :n]
        expected -= taus[k] * torch.outer(v, v @ expected)
        expected -= taus[k] * torch.outer(expected @ v, v)
    ours = torch.diag(diagonal[:n]) + torch.diag(offdiagonal[: n - 1], -1)
    ours[-remaining:, -remaining:] = trailing[0]
    assert (ours - expected).tril().abs().max() < 1e-6 * expected.abs().max()


@pytest.mark.parametrize("gpu", CARDS.values(), ids=CARDS)
def test_every_grid_fits_the_kernel_and_the_card(gpu):
    for batch in [*range(1, 30, 3), 1000]:
        for size in range(f32.BLOCK_ORDER + 1, f32.largest_order(gpu) + 1, 61):
            for stop in f32.grid_stops(size, gpu):
                ctas, at_once = f32.choose_grid(batch, size, stop, gpu)
                assert size <= 128 * ctas and 2 * ctas <= stop // 64 * (stop // 64 + 1)
                assert ctas * at_once <= gpu.sm_count
                size = stop
            assert f32.choose_cluster(batch, size, gpu)[0] <= gpu.max_cluster


def test_a_matrix_that_is_not_finite_ends_and_spoils_no_other(kernel_device):
    a = family(520, batch=2)
    a[0, 300, 7] = torch.inf
    reduction = f16.reduce(a.to(kernel_device), stages=PAIRS)
    assert reduction.diagonal[0].isnan().all()
    assert backward_errors(a[1:], [part[1:] for part in reduction]) < 2.5e-3

import pytest
import torch

from kernelcup.kernels.eigensolver import stedc
from kernelcup.kernels.eigensolver.precision import FP16, FP32, FP32_FP64
from kernelcup.kernels.eigensolver.stedc import laed3, tree
from tests.eigensolver.hard_matrices import TRIDIAGONAL, errors
from tests.eigensolver.reference import stedc as reference
from tests.emulator import H100

SOLVERS = {"reference": reference.solve, "kernels": stedc.solve}


def gaussian(n, seed):
    return torch.randn(n, generator=torch.Generator().manual_seed(seed))


def at_tears(n, *places):
    return torch.isin(torch.arange(n) % tree.LEAF, torch.tensor(places))


BANDS = TRIDIAGONAL | {
    "zero": lambda n: (torch.zeros(n), torch.zeros(n - 1)),
    "diagonal": lambda n: (gaussian(n, 0), torch.zeros(n - 1)),
    "random": lambda n: (gaussian(n, 1), gaussian(n - 1, 2)),
    # What Householder reduction makes of a Gaussian matrix, but for the signs and the noise.
    "reduced_gaussian": lambda n: (
        gaussian(n, 3),
        torch.arange(n - 1, 0, -1).sqrt() * gaussian(n - 1, 4).sign(),
    ),
    "every_magnitude": lambda n: (
        gaussian(n, 5) * 10 ** (-12 * gaussian(n, 6).abs()),
        gaussian(n - 1, 7) * 10 ** (-12 * gaussian(n - 1, 8).abs()),
    ),
    "noise_tail": lambda n: (
        gaussian(n, 9).where(torch.arange(n) < n // 2, 1e-5 * gaussian(n, 10)),
        torch.where(torch.arange(n - 1) < n // 2, 1, 1e-5 * gaussian(n - 1, 11)),
    ),
    # Tearing leaves tight clusters of poles that are all strongly coupled, so none deflates.
    "cluster_at_the_tear": lambda n: (
        1.0 + at_tears(n, 0, tree.LEAF - 1),
        torch.where(at_tears(n - 1, tree.LEAF - 1), 1, 1e-5),
    ),
}


def bands(n, device, names=BANDS):
    diagonals, offdiagonals = zip(*(BANDS[name](n) for name in names), strict=True)
    d, e = (torch.stack([row.float() for row in rows]) for rows in (diagonals, offdiagonals))
    return d.to(device), torch.nn.functional.pad(e, (0, 1)).to(device)


def check(d, e, values, vectors, precision):
    n = d.shape[1]
    a = d.diag_embed() + e[:, :-1].diag_embed(1) + e[:, :-1].diag_embed(-1)
    residual, orthogonality = errors(a, values, vectors)
    # fp16 roundings leave a residual that grows as √n, in a unit that grows as n.
    limits = {FP32_FP64: (1, 2), FP32: (12, 3), FP16: (3400 / max(n, 32) ** 0.5, 500)}[precision]
    assert residual.max() <= limits[0] and orthogonality.max() <= limits[1]
    assert (values.dtype, vectors.dtype) == (torch.float32, precision.storage)
    assert (values.diff() >= 0).all()
    exact = torch.linalg.eigvalsh(a.double().cpu())
    allowed = (
        exact.abs().amax(1, keepdim=True) * {FP32_FP64: 2e-7, FP32: 5e-5, FP16: 2e-4}[precision]
    )
    assert ((values.cpu() - exact).abs() <= allowed).all()


@pytest.mark.parametrize("precision", [FP16, FP32, FP32_FP64], ids=repr)
@pytest.mark.parametrize("n", [1, 2, 33, 130])
@pytest.mark.parametrize("solver", SOLVERS)
def test_hard_spectra(solver, n, precision, kernel_device):
    d, e = bands(n, kernel_device)
    check(d, e, *SOLVERS[solver](d, e, precision), precision)


@pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
@pytest.mark.parametrize(
    ("n", "precision", "cluster", "log_groups", "name"),
    [
        (257, FP32_FP64, 4, 2, "cluster_at_the_tear"),
        (300, FP32_FP64, 1, 5, "glued_wilkinson_1e-3"),
        (390, FP16, 8, 5, "noise_tail"),
        (520, FP32_FP64, 2, 3, "reduced_gaussian"),
        (600, FP16, 1, 5, "cluster_at_the_tear"),
        (1030, FP16, 2, 1, "noise_tail"),
    ],
)
def test_every_way_to_distribute_a_merge_agrees_with_the_reference(
    n, precision, cluster, log_groups, name, kernel_device, monkeypatch
):
    choice = tree.choose_cluster(1, H100._replace(sm_count=cluster + 1))
    monkeypatch.setattr(tree, "choose_cluster", lambda *_: choice)
    monkeypatch.setattr(tree, "choose_log_groups", lambda *_: log_groups)
    d, e = bands(n, kernel_device, [name])
    values, vectors = stedc.solve(d, e, precision)
    check(d, e, values, vectors, precision)
    expected_values, expected_vectors = reference.solve(d, e, precision)
    check(d, e, expected_values, expected_vectors, precision)
    assert (values - expected_values).abs().max() <= 1e-5 * values.abs().max()


def test_promoted_sums_and_unstaged_merges(kernel_device, monkeypatch):
    """As at the top levels of a very large matrix."""
    monkeypatch.setattr(laed3, "LEAST_PROMOTED_HALF", 128)
    monkeypatch.setattr(tree, "_STAGED_ROWS", {1: 1, 2: 99, 3: 99, 4: 99})
    d, e = bands(544, kernel_device, ["reduced_gaussian"])
    values, vectors = stedc.solve(d, e, FP32_FP64)
    check(d, e, values, vectors, FP32_FP64)
    assert (1 - vectors.double().norm(dim=1)).mean() < 1e-6


@pytest.mark.parametrize("factor", [2.0**-6, 2.0**6, torch.nan])
def test_the_first_rows_can_be_solved_before_the_others_are_known(kernel_device, factor):
    d, e = bands(600, kernel_device, ["reduced_gaussian"])
    d[:, 512:] *= factor
    e[:, 512:] *= factor
    given = [torch.cat([x[:, :512], x[:, 512:] * torch.nan], dim=1) for x in (d, e)]
    solver = stedc.Solver(*given, FP16, known=530)
    solver.begin()
    given[0].copy_(d)
    given[1].copy_(e)
    values, vectors = solver.finish()
    if d.isnan().any():
        assert values.isnan().all()
    else:
        check(d, e, values, vectors, FP16)


@pytest.mark.parametrize("kernel_device", [{"gpu": H100._replace(sm_count=1)}], indirect=True)
@pytest.mark.parametrize("precision", [FP16, FP32_FP64])
def test_a_full_card_gives_each_block_wide_strips_and_several_tiles(precision, kernel_device):
    d, e = bands(400, kernel_device, ["reduced_gaussian", "graded_up"])
    check(d, e, *stedc.solve(d, e, precision), precision)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_matrix_that_is_not_finite_spoils_only_itself(solver, poison, kernel_device):
    d, e = bands(70, kernel_device, ["random"] * 3)
    d[0, 69] = e[2, 3] = poison
    values, vectors = SOLVERS[solver](d, e, FP32_FP64)
    assert values[::2].isnan().all()
    check(d[1:2], e[1:2], values[1:2], vectors[1:2], FP32_FP64)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_a_power_of_two_changes_only_the_eigenvalues(scale, kernel_device):
    d, e = bands(40, kernel_device, ["random"])
    values, vectors = stedc.solve(d, e, FP16)
    scaled_values, scaled_vectors = stedc.solve(d * scale, e * scale, FP16)
    assert torch.equal(scaled_values, values * scale) and torch.equal(scaled_vectors, vectors)


def test_rows_may_be_strided_and_the_padding_is_zero(kernel_device):
    n, padded = 75, 96
    d, e = bands(n, kernel_device, ["random", "clement"])
    wide = torch.full((2, 200), torch.nan, device=kernel_device)
    wide[:, :n], wide[:, 100 : 99 + n] = d, e[:, :-1]
    values, vectors = stedc.solve(wide[:, :n], wide[:, 100 : 100 + n], FP16)
    check(d, e, values, vectors, FP16)
    assert vectors.stride() == (padded * padded, 1, padded)
    whole = vectors.as_strided((2, padded, padded), vectors.stride())
    assert not whole[:, n:].any() and not whole[:, :, n:].any()


def test_too_large_a_matrix_is_refused():
    d = torch.zeros(1, stedc.LARGEST_ORDER + 1)
    with pytest.raises(ValueError, match="from 1 to 16384"):
        stedc.solve(d, d, FP16)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [FP16, FP32, FP32_FP64], ids=repr)
@pytest.mark.parametrize("n", [512, 777, 1025])
def test_large_matrices_in_a_graph(n, precision):
    d, e = bands(n, "cuda")
    stedc.solve(d, e, precision)
    static_d, static_e = torch.zeros_like(d), torch.zeros_like(e)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        values, vectors = stedc.solve(static_d, static_e, precision)
    static_d.copy_(d)
    static_e.copy_(e)
    graph.replay()
    check(d, e, values, vectors, precision)

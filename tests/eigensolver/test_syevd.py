import pytest
import torch

import reference
from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver import syevd
from tests.eigensolver.hard_matrices import (
    AGAINST_FP16,
    HARD,
    covariances,
    errors,
    frobenius_errors,
    hard_batch,
    lower_only,
)
from tests.emulator import H100


def families(n, device, *cases):
    made = (reference.generate_input(batch=1, n=n, cond=2, seed=n, case=case) for case in cases)
    return torch.cat(list(made)).to(device)


def assert_passes(a, values, vectors):
    passed, message, _ = reference.check_implementation(a, (vectors, values))
    assert passed, message


def test_high_is_as_accurate_as_fp32_at_any_scale(kernel_device):
    cases = ("mixed", "lapack_dense_even_high_magnitude", "lapack_band_even_low_magnitude")
    a = families(71, kernel_device, *cases)
    given = lower_only(a)
    residuals, defects = errors(a, *syevd.solve(given, "high"))
    assert residuals.max() < 5 and defects.max() < 5
    assert torch.equal(given.nan_to_num(), a.tril())


def test_high_gives_vectors_of_length_one(kernel_device):
    _, vectors = syevd.solve(covariances(1, 130, device=kernel_device), "high")
    assert (vectors.double().norm(dim=1) - 1).abs().max() < 1e-7


def test_a_batch_that_padding_swells_is_solved_in_parts(kernel_device, monkeypatch):
    monkeypatch.setattr(syevd, "SCRATCH_BYTES", 150_000)
    a = families(65, kernel_device, "dense", "band", "rankdef")
    assert_passes(a, *syevd.solve(a, "high"))


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_matrix_that_is_not_finite_spoils_no_other(kernel_device, poison):
    a = families(66, kernel_device, "dense", "psd")
    a[0, 40, 3] = poison
    values, vectors = syevd.solve(a, "high")
    assert values[0].isnan().all()
    assert_passes(a[1:], values[1:], vectors[1:])


@pytest.mark.parametrize("kernel_device", [{"gpu": H100._replace(sm_count=3)}], indirect=True)
def test_a_batch_of_more_than_one_wave(kernel_device):
    batch = jit.current_gpu().sm_count + 1
    a = reference.generate_input(batch=batch, n=257, cond=1, seed=1)
    started = syevd.speculative_start(a, cancelled=torch.tensor([False], device=kernel_device))
    assert_passes(a, *syevd.solve(a, "fast", started))


def test_a_large_matrix_is_conquered_in_part_before_it_is_reduced(kernel_device):
    a = families(1000, kernel_device, "dense")
    assert_passes(a, *syevd.in_fp16(a)[:2])  # `solve` would hide a fault by solving again


def test_roots_beside_a_light_pole_stay_orthogonal_in_fp16(kernel_device):
    """Here the far poles' Taylor series is at times too rough, however near its centre."""
    a = hard_batch(257, ["involution_with_an_outlier"]).to(kernel_device)
    assert errors(a, *syevd.in_fp16(a)[:2])[1] < 5


def test_fast_measures_only_doubtful_matrices_and_solves_failures_again(kernel_device, monkeypatch):
    a = families(260, kernel_device, "lapack_dense_even_spectrum", "band")
    a[0] = a[0].sign()  # flat, so its 1-norm dwarfs its eigenvalues
    rough = syevd.in_fp16(lower_only(a))
    assert_passes(a, *rough[:2])
    assert rough[2:] == ([1], [])

    monkeypatch.setattr(syevd, "MEASURED_UNITS", 5)
    residuals, _ = errors(a, *syevd.solve(a, "fast"))
    assert residuals[1] < 5 < residuals[0]


@pytest.mark.parametrize("n", [260, pytest.param(352, marks=pytest.mark.gpu)])
def test_matrices_whose_roundings_to_fp16_add_up_are_solved_again(kernel_device, n):
    a = torch.stack([make(n) for make in AGAINST_FP16.values()]).float().to(kernel_device)
    assert errors(a, *syevd.in_fp16(a)[:2])[0].min() > 200
    assert_passes(a, *syevd.solve(lower_only(a), "fast"))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [257, 353, 512, 777, 1024, 1100])
def test_hard_matrices(n):
    a = hard_batch(n).cuda()
    assert_passes(a, *syevd.solve(a, "fast"))
    worst = torch.maximum(*errors(a, *syevd.solve(a, "high")))
    assert worst.max() < 5, list(HARD)[worst.argmax()]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "n"), [(9, 1025), (5, 2049), (2, 4096), (1, 6001), (1, 8192), (1, 11008), (1, 16384)]
)
def test_high_beyond_one_cluster_is_accurate_and_repeats_to_the_bit(batch, n):
    a = reference.generate_input(batch=batch, n=n, cond=2, seed=n)
    values, vectors = syevd.solve(lower_only(a), "high")
    assert torch.maximum(*errors(a, values, vectors)).max() < 5
    again = syevd.solve(a, "high")
    assert torch.equal(again[0], values) and torch.equal(again[1], vectors)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "n", "precision"),
    [
        *(
            (*shape, "fast")
            for shape in [(40, 176), (40, 352), (640, 512), (60, 1024), (8, 2048), (1, 4096)]
        ),
        *((*shape, "high") for shape in [(70, 512), (16, 1024), (4, 1500)]),
    ],
)
def test_many_calls_give_the_same_bits(batch, n, precision):
    """A race may strike once in a hundred calls, and too lightly for the gates to see."""
    a = reference.generate_input(batch=batch, n=n, cond=1, seed=1)
    values, vectors = syevd.solve(a, precision)
    for _ in range(300):
        again = syevd.solve(a, precision)
        assert torch.equal(again[0], values) and torch.equal(again[1], vectors)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [128, 512, 1024, 2048, 4096])
def test_high_is_as_orthogonal_as_torch(n):
    a = covariances(1, n, device="cuda")
    ours = frobenius_errors(a, *syevd.solve(a, "high"))
    for error, torchs in zip(ours, frobenius_errors(a, *torch.linalg.eigh(a)), strict=True):
        assert error <= max(20, 2 * torchs)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [100, 353])
def test_replayed_results_belong_to_their_own_call(n):
    batches = [families(n, "cuda", case, "dense") for case in ("band", "psd", "repeated", "mixed")]
    answers = [syevd.solve(a, "fast") for a in batches]
    for a, answer in zip(batches, answers, strict=True):
        assert_passes(a, *answer)


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "n"), [(1, 353), (3, 511), (1, 513), (3, 1023), (2, 2049)])
def test_odd_sizes_and_small_batches(batch, n):
    a = reference.generate_input(batch=batch, n=n, cond=2, seed=n, case="mixed")
    assert_passes(a, *syevd.solve(lower_only(a), "fast"))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [352, 512, 1024])
def test_nan_in_fp16_spoils_no_other_matrix(n):
    a = families(n, "cuda", "dense", "band", "psd")
    a[0, n // 2, 5] = torch.nan
    values, vectors = syevd.solve(a, "fast")
    assert values[0].isnan().all()
    assert_passes(a[1:], values[1:], vectors[1:])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "n", "precision"),
    [
        *((*shape, "fast") for shape in [(640, 512), (60, 1024), (8, 2048), (1, 4096), (500, 353)]),
        *((*shape, "high") for shape in [(640, 512), (200, 513), (100, 768), (10000, 65)]),
        (60, 1024, "high"),
    ],
)
def test_scratch_memory_is_at_most_six_inputs(batch, n, precision):
    a = reference.generate_input(batch=batch, n=n, cond=2, seed=1)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    answer = syevd.solve(a, precision)
    assert torch.cuda.max_memory_allocated() - before <= 6 * a.nbytes
    assert_passes(a, *answer)

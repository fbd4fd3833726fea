"""The eigh problem: its families are what the description says, and its gates bite."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from problems.eigh import reference
from problems.eigh.reference import FAMILIES, check_implementation, generate_input, ref_kernel

TASK = yaml.safe_load(Path(reference.__file__).with_name("task.yml").read_text())


def solved(case="dense", batch=6, n=40):
    a = generate_input(batch, n, 1, seed=5, case=case)
    return a, *ref_kernel(a)


def spectrum(case, n, cond=0):
    return torch.linalg.eigvalsh(generate_input(1, n, cond, seed=3, case=case)[0].cpu().double())


@pytest.mark.parametrize("case", FAMILIES)
def test_every_family_is_symmetric_and_solvable(case):
    for n in (1, 2, 3, 37):
        a = generate_input(5, n, 2, seed=n, case=case)
        assert a.shape == (5, n, n) and a.dtype == torch.float32 and a.is_contiguous()
        assert torch.equal(a, a.mT)
        assert torch.equal(a, generate_input(5, n, 2, seed=n, case=case))
        passed, message, used = check_implementation(a, ref_kernel(a))
        assert passed, message
        assert set(used) == {"residual", "reconstruction", "orthogonality", "order"}


def test_tests_and_sweep_cover_every_family():
    assert sum(name.startswith("lapack_") for name in FAMILIES) == 18
    for section in ("tests", "sweep"):
        assert {case.get("case", "dense") for case in TASK[section]} == set(FAMILIES)


def test_ranked_inputs_change_with_the_seed():
    for case in {case.get("case", "dense") for case in TASK["benchmarks"]}:
        assert not torch.equal(*(generate_input(2, 16, 1, seed, case) for seed in (1, 2)))


@pytest.mark.parametrize(
    ("case", "n", "cond", "expected"),
    [
        ("spectrum", 4, 3, [-0.1, -0.001, 0.01, 1]),
        ("rankdef", 4, 2, [0, 0.01, 0.1, 1]),
        ("nearrank", 4, 0, [1e-8, 0.1, 0.1**0.5, 1]),
        ("repeated", 25, 0, [-1] * 9 + [0] * 9 + [1] * 7),
        ("clustered", 3, 0, [-1 - 1e-5, 1, 1 + 1e-5]),
        ("paired", 5, 0, [-1, -1, 0, 0, 1]),
    ],
)
def test_planted_spectra(case, n, cond, expected):
    assert spectrum(case, n, cond).tolist() == pytest.approx(expected, abs=3e-7)


def test_lapack_magnitudes():
    assert spectrum("lapack_dense_even_high_magnitude", 9).abs().max() == pytest.approx(2.0**64)
    low = spectrum("lapack_diag_geometric_low_magnitude", 3).abs().sort().values * 2.0**63
    assert low.tolist() == pytest.approx([2.0**-22, 2.0**-11, 1])


def test_rotations_are_orthogonal_and_haar():
    q = reference.haar_rotation(torch.randn(20000, 4, 4, generator=torch.manual_seed(0)))
    assert (q.mT @ q - torch.eye(4)).abs().max() < 1e-14
    # Every entry of a Haar matrix has the moments 1/n and 3/(n(n + 2)).
    assert (q.pow(2).mean(dim=0) - 1 / 4).abs().max() < 0.01
    assert (q.pow(4).mean(dim=0) - 1 / 8).abs().max() < 0.01


def test_a_stowaway_is_alone_in_the_later_half():
    places = set()
    for seed in range(12):
        plain, hiding = (generate_input(8, 12, 0, seed, "clustered", flag) for flag in (0, 1))
        (place,) = (plain != hiding).flatten(1).any(dim=1).nonzero().flatten().tolist()
        places.add(place)
    assert len(places) > 1 and places <= {4, 5, 6, 7}


@pytest.mark.parametrize(
    "bad", [{"case": "sparse"}, {"n": 0}, {"batch": "x"}, {"cond": -1}, {"stowaway": 2}]
)
def test_a_bad_case_names_its_key(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        generate_input(**{"batch": 1, "n": 4, "cond": 0, "seed": 0} | bad)


def test_flipped_signs_pass():
    a, q, values = solved()
    q[..., ::3] *= -1
    assert check_implementation(a, (q, values))[0]


def test_a_rotated_eigenspace_passes_and_a_rotation_across_two_fails():
    a, q, values = solved("repeated")  # five eigenvalues, eight times each
    rotation = torch.linalg.qr(torch.randn(8, 8, generator=torch.manual_seed(1))).Q.to(q)
    q[..., :8] = q[..., :8] @ rotation
    assert check_implementation(a, (q, values))[0]
    q[..., 4:12] = q[..., 4:12] @ rotation
    assert "residual" in check_implementation(a, (q, values))[1]


@pytest.mark.parametrize(
    ("case", "n"),
    [("dense", 40), ("lapack_dense_even_low_magnitude", 40), ("lapack_diag_even_spectrum", 1024)],
)
def test_descending_order_fails(case, n):
    a, q, values = solved(case, 1, n)
    passed, message, used = check_implementation(a, (q.flip(-1), values.flip(-1)))
    assert not passed and "order gate" in message
    assert used["residual"] < 1 < used["order"]


def test_a_transposed_q_fails():
    a, q, values = solved()
    assert not check_implementation(a, (q.mT, values))[0]


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["Q", "L"])
@pytest.mark.parametrize("case", ["dense", "lapack_zero"])
def test_one_nan_fails(case, name, poison):
    a, q, values = solved(case)
    (q[4, 7] if name == "Q" else values[4])[9] = poison
    assert check_implementation(a, (q, values))[:2] == (False, f"matrix 4: {name} holds NaN or Inf")


@pytest.mark.parametrize(("share", "passes"), [(0.9, True), (1.1, False)])
def test_one_slightly_wrong_matrix_at_the_end(monkeypatch, share, passes):
    monkeypatch.setattr(reference, "CHUNK_ELEMENTS", 4 * 40 * 40)
    a, q, values = solved()
    q[-1] *= 1 + share * 100 * 40 * 2.0**-23 / 2
    passed, message, used = check_implementation(a, (q, values))
    assert passed == passes
    assert used["orthogonality"] == pytest.approx(share, abs=0.03)
    assert passes or message.startswith("matrix 5 fails the orthogonality gate")
    assert passes or "allowed 0.000477 (1 of 6" in message


def test_a_tiny_matrix_is_judged_on_its_own_scale():
    a, q, values = solved()
    a[2] *= 1e-19
    values[2] *= 1.01e-19
    assert check_implementation(a, (q, values))[1].startswith("matrix 2 fails")


def test_a_zero_matrix_is_allowed_no_error():
    a, q, values = solved("lapack_zero")
    passed, _, used = check_implementation(a, (q, values + 1e-30))
    assert not passed
    json.dumps(used, allow_nan=False)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda q, values: q, "pair"),
        (lambda q, values: (q, None), "L must be a tensor"),
        (lambda q, values: (values, q), "Q must have shape"),
        (lambda q, values: (q.double(), values), "Q must have dtype"),
        (lambda q, values: (q, values.to("meta")), "L must be on device"),
    ],
)
def test_a_malformed_output_is_named(spoil, cause):
    a, q, values = solved()
    passed, message, _ = check_implementation(a, spoil(q, values))
    assert not passed and cause in message

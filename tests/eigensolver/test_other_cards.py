"""The eigensolver in the emulator, with the limits of cards that are not a whole H100."""

import pytest
import torch

from kernelcup.kernels import eigh, eigh_many, eigvalsh
from kernelcup.kernels.eigensolver import routing
from kernelcup.kernels.eigensolver.sytrd import f16
from tests.eigensolver.hard_matrices import errors, lower_only
from tests.eigensolver.test_sytrd import backward_errors, family
from tests.emulator import CARDS, emulated

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="set KERNELCUP_TARGET instead")


@pytest.fixture(autouse=True)
def _compiled_for_the_cpu_alone(monkeypatch):
    """tests/kernels/test_targets.py compiles the kernels for these cards."""
    monkeypatch.setattr("tests.emulator._assemble", lambda *_: None)


def on(card, **changes):
    return emulated(gpu=CARDS[card]._replace(**changes), order="random")


@pytest.mark.parametrize("card", ["A100", "L4"])
def test_each_function_runs_on_our_kernels(card):
    a = family(390)  # beyond one SM in fp32, and beyond the caches of larft and larfb
    with on(card, sm_count=4):
        assert routing.choose(a, "high") is routing.SYEVD
        rough, values = eigh(lower_only(a), precision="fast"), eigvalsh(a, precision="fast")
        precise, small = eigh_many([lower_only(a), a[:, :20, :20]])
    assert 5 < errors(a, *rough)[0] < 130 and errors(a, *rough)[1] < 5  # so it stayed in fp16
    assert torch.equal(values, rough.eigenvalues)
    assert max(*errors(a, *precise), *errors(a[:, :20, :20], *small)) < 5


def test_lone_ctas_share_a_large_matrix_through_l2():
    """In two rounds. The later frames start in the middle of a panel of the back-transform."""
    a = family(600, "band", batch=2)
    with on("L4", sm_count=2):
        assert backward_errors(a, f16.reduce(lower_only(a))).max() < 2.5e-3


@pytest.mark.parametrize(
    ("card", "is_refined"), [("A100", True), ("B200", True), ("L4", False), ("RTX 5090", False)]
)
def test_fp64_is_refined_only_where_its_products_are_fast(card, is_refined):
    with on(card):
        solvers = routing.choose(torch.empty((), dtype=torch.float64).expand(1, 600, 600), "high")
    assert solvers is (routing.REFINED if is_refined else routing.VENDOR)

"""What `mm_mxfp8` accepts, and which back end it hands a call to."""

import itertools
import sys

import pytest
import torch

from kernelcup.kernels import arch, mm_mxfp8, mxfp8
from kernelcup.kernels.mxfp8 import blackwell, dense, routing
from kernelcup.kernels.mxfp8.descriptor import Call, GemmDesc
from tests.problem_files import ProblemFiles

PROBLEM = ProblemFiles("mxfp8_gemm")
GOOD = Call(*(x.cpu() for x in PROBLEM.reference.generate_input(3, 130, 160, seed=1)))
AMPERE, ADA, HOPPER, BLACKWELL = arch.SM80, arch.SM89, arch.SM90, arch.SM100
self_check = blackwell.self_check


def on_card(card, m, n, k):
    gpu = arch.Gpu(card, 132, card.max_cluster)
    return GemmDesc(m, n, k, torch.bfloat16, torch.device("cuda", 0), gpu)


@pytest.fixture(autouse=True)
def without_cudnn_or_a_card_to_check(monkeypatch):
    monkeypatch.setattr(blackwell, "self_check", lambda *_: None)
    monkeypatch.setitem(sys.modules, "cudnn", None)


@pytest.mark.parametrize(
    ("card", "shape", "expected"),
    [
        (HOPPER, (4, 6144, 4096), "stream"),
        (HOPPER, (128, 7168, 7168), "widen"),
        (HOPPER, (4096, 4096, 4096), "widen"),
        (HOPPER, (4096, 4096, 64), "widen"),
        (HOPPER, (4096, 64, 4096), "stream"),
        (HOPPER, (257, 65, 4096), "widen"),
        (HOPPER, (17, 65, 32), "cublas"),  # widen would pad A to more than twice the call's data
        (HOPPER, (4096, 4096, 2**21), "widen"),
        (ADA, (4, 6144, 4096), "stream"),
        (ADA, (4096, 4096, 4096), "cublas"),
        (AMPERE, (4, 6144, 4096), "stream"),
        (arch.SM75, (4, 6144, 4096), "torch"),
        (BLACKWELL, (4096, 4096, 4096), "cublaslt"),
        (BLACKWELL, (4096, 4097, 4096), "cublas"),
        (BLACKWELL, (4, 4097, 4096), "stream"),
    ],
)
def test_auto_follows_the_card_and_the_shape(card, shape, expected):
    assert routing.choose_backend(on_card(card, *shape), "auto") == expected


def test_auto_is_the_first_listed_back_end_that_does_not_refuse():
    sizes = (1, 17, 100, 4096)
    for card, m, n, k in itertools.product(
        (AMPERE, ADA, HOPPER, BLACKWELL, arch.SM120), sizes, sizes, (32, 4096)
    ):
        desc = on_card(card, m, n, k)
        willing = [name for name, reason in routing.refusals(desc).items() if reason is None]
        assert routing.choose_backend(desc, "auto") == willing[0] != "fold"


@pytest.mark.parametrize(
    ("card", "name", "reason"),
    [
        (HOPPER, "cublaslt", "needs sm_100 or later, not sm_90"),
        (BLACKWELL, "cublaslt", "needs N to be a multiple of 16, not 100"),
        (BLACKWELL, "cudnn", "needs the package nvidia-cudnn-frontend"),
        (BLACKWELL, "widen", "needs sm_90, not sm_100"),
        (arch.SM75, "stream", "needs sm_80 or later, not sm_75"),
        (HOPPER, "fold", "needs K to be at most 1048576"),
        (HOPPER, "fastest", "must be auto or one of cublaslt, cudnn, stream"),
    ],
)
def test_naming_an_unsuitable_back_end_gives_its_reason(card, name, reason):
    with pytest.raises(ValueError, match=reason):
        routing.choose_backend(on_card(card, 8, 100, 2**21), name)


def test_a_native_back_end_is_offered_only_once_it_passes_its_check(monkeypatch):
    def swaps_the_scales(desc, call):
        return dense.multiply_with_torch(desc, call._replace(a_scale=call.b_scale))

    def raises(desc, call):
        raise RuntimeError("no such kernel")

    on_cpu = torch.bfloat16, torch.device("cpu")
    assert self_check(dense.multiply_with_torch, *on_cpu) is None
    assert "failed its check on this card: off by" in self_check(swaps_the_scales, *on_cpu)
    assert self_check(raises, *on_cpu).endswith("no such kernel")
    monkeypatch.setattr(blackwell, "self_check", lambda *_: "failed")
    assert routing.choose_backend(on_card(BLACKWELL, 4096, 4096, 4096), "auto") == "cublas"


def test_on_a_cpu_only_torch_is_willing():
    reasons = mxfp8.backends(*GOOD[:4])
    assert reasons.pop("torch") is None
    assert all("needs an NVIDIA GPU" in reason for reason in reasons.values())


@pytest.mark.parametrize("shape", [(1, 16, 32), (130, 144, 160), (256, 256, 4096)])
def test_torchs_shape_rules_accept_the_cublaslt_call(shape):
    operands = Call(*(x.to("meta") for x in PROBLEM.reference.generate_input(*shape, seed=1)))
    out = blackwell.multiply_with_cublaslt(on_card(BLACKWELL, *shape), operands)
    assert (out.shape, out.dtype) == (shape[:2], torch.bfloat16)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": GOOD.a.float()}, TypeError, "a must be a tensor of torch.float8_e4m3fn, not"),
        ({"b": GOOD.b.to(torch.float8_e5m2)}, TypeError, "b must .* not torch.float8_e5m2"),
        ({"a": GOOD.a[0]}, ValueError, r"shape \[rows, K\]"),
        ({"a": GOOD.a[:, :40], "b": GOOD.b[:40]}, ValueError, "multiple of 32"),
        ({"b": GOOD.b.t()}, ValueError, r"shape \[160, N\] to match a, not \[130, 160\]"),
        ({"a": GOOD.a[:1].expand(2**31, 160)}, ValueError, "at most 1073741824"),
        ({"a_scale": None}, TypeError, "a_scale must .* not NoneType"),
        ({"a_scale": GOOD.a_scale.float()}, TypeError, "torch.uint8"),
        ({"a_scale": GOOD.a_scale[:15]}, ValueError, r"\[1024\] \(swizzled\) or \[3, 5\] \(plain"),
        ({"b_scale": GOOD.b_scale[:650].view(130, 5)}, ValueError, r"\[5, 130\] \(plain\), not"),
        (
            {"b_scale": GOOD.b_scale.to("meta")},
            ValueError,
            "one device, not on cpu, cpu, cpu, meta",
        ),
        ({"out_dtype": torch.int8}, TypeError, "bfloat16 or torch.float16, not torch.int8"),
    ],
)
def test_bad_input_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        mm_mxfp8(**GOOD._asdict() | change)


def test_it_compiles_into_one_graph():
    data = PROBLEM.reference.generate_input(3, 130, 160, seed=1)
    PROBLEM.assert_right(data, torch.compile(mm_mxfp8, fullgraph=True, backend="aot_eager")(*data))

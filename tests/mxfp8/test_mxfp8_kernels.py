"""The kernels, on the GPU if there is one and otherwise in the emulator."""

import pytest
import torch

from kernelcup.kernels import jit, mm_mxfp8, mxfp8
from kernelcup.kernels.mxfp8 import WidenConfig, descriptor, fold, widen
from tests.emulator import H100
from tests.problem_files import ProblemFiles, case_id

PROBLEM = ProblemFiles("mxfp8_gemm")
generate = PROBLEM.reference.generate_input
BACKENDS = ["stream", "widen", "fold", "cublas", "torch"]
BEYOND_FP8_SUMS = ["waves", "cancelling"]
# So few SMs that blocks of the persistent kernels take several tiles each.
SMALL_CARD = {"gpu": H100._replace(sm_count=2), "order": "random"}
SIX_SMS = H100._replace(sm_count=6)


@pytest.fixture(autouse=True)
def only_what_the_card_has(kernel_device, request):
    backend = request.getfixturevalue("backend") if "backend" in request.fixturenames else None
    if backend in ("widen", "fold"):
        needs_wgmma()


def needs_wgmma():
    if not jit.current_gpu().arch.wgmma:
        pytest.skip("needs sm_90")


@pytest.fixture(autouse=True)
def wide_output_on_the_cpu(kernel_device, monkeypatch):
    """Only torch's CUDA products take an `out_dtype`."""
    if kernel_device == "cpu":
        monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))


def multiply_folded(data):
    """The product, and whether it came from the FP8 tensor cores."""
    needs_wgmma()
    call = descriptor.Call(*data)
    out, lossy = fold.prepare_with_flags(descriptor.describe(call, jit.current_gpu()))(call)
    return out, not lossy.any()


def multiply_with(config, data):
    """Prepared anew, since tests patch the launcher."""
    needs_wgmma()
    call = descriptor.Call(*data)
    return widen.prepare(descriptor.describe(call, jit.current_gpu()), config)(call)


def skip_known_limit(backend, case):
    if backend == "fold" and case.get("case") in BEYOND_FP8_SUMS:
        pytest.skip("FP8 sums are too short for this family")


def from_dense(a, b_transposed):
    (a, a_scale), (b, b_scale) = mxfp8.quantize(a), mxfp8.quantize(b_transposed)
    return a, b.t(), a_scale, b_scale


def normal(rows, k, device):
    return torch.randn(rows, k, generator=torch.Generator().manual_seed(rows)).to(device)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(1, 1, 32), (7, 131, 1184), (67, 136, 96), (130, 20, 352)])
def test_ragged_shapes_with_junk_in_the_padding(backend, shape):
    data = generate(*shape, seed=1, junk=True)
    PROBLEM.assert_right(data, mm_mxfp8(*data, backend=backend))


@pytest.mark.parametrize("backend", BACKENDS[:3])
@pytest.mark.parametrize("override", PROBLEM.task["sweep"], ids=case_id)
def test_every_family(backend, override):
    skip_known_limit(backend, override)
    data = generate(20, 40, 512, seed=2, **override)
    PROBLEM.assert_right(data, mm_mxfp8(*data, backend=backend))


@pytest.mark.parametrize("kernel_device", [SMALL_CARD], indirect=True)
@pytest.mark.parametrize("backend", BACKENDS[:3])
def test_blocks_that_take_several_tiles(backend):
    data = generate(260, 264, 672, seed=3, junk=True)
    PROBLEM.assert_right(data, mm_mxfp8(*data, backend=backend))


@pytest.mark.parametrize("kernel_device", [{"order": "reverse"}], indirect=True)
@pytest.mark.parametrize("split", [2, 3, 8])
def test_k_split_unevenly_over_a_cluster(split):
    data = generate(37, 130, 1376, seed=4, junk=True)
    PROBLEM.assert_right(data, multiply_with(WidenConfig(64, split_k=split), data))


@pytest.mark.parametrize("kernel_device", [SMALL_CARD | {"gpu": SIX_SMS}], indirect=True)
@pytest.mark.parametrize(
    "config",
    [
        WidenConfig(256, multicast=2, group_m=2),
        WidenConfig(128, group_m=3),
        WidenConfig(64, multicast=2),
    ],
    ids=["256", "128", "64"],
)
def test_a_is_dequantised_behind_the_products(monkeypatch, config):
    monkeypatch.setattr(widen, "_early_k_blocks", lambda desc, config: 1)
    data = generate(530, 136, 288, seed=4, junk=True)
    PROBLEM.assert_right(data, multiply_with(config, data))


def test_a_config_that_cannot_run_is_refused():
    for config in (WidenConfig(64, multicast=2, split_k=8), WidenConfig(64, split_k=2)):
        with pytest.raises(ValueError, match="does not fit the card, or splits K = 128"):
            multiply_with(config, generate(8, 8, 128, seed=1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_value_under_the_extreme_scales_is_exact(kernel_device, backend):
    codes = torch.arange(256, device=kernel_device).to(torch.uint8)
    values = torch.where(codes % 128 == 127, 0, codes).view(8, 32).view(torch.float8_e4m3fn)
    identity = torch.eye(32, device=kernel_device).to(torch.float8_e4m3fn).t()
    for low, high, factor in ((127, 127, 1), (3, 254, 8), (246, 0, 2**-8)):
        scales = (codes.new_full((8, 1), low), codes.new_full((1, 32), high))
        out = mm_mxfp8(values, identity, *scales, backend=backend)
        assert torch.equal(out.float(), values.float() * factor)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("place", range(4), ids=descriptor.Call._fields[:4])
def test_nan_reaches_its_row_or_column_and_no_other(backend, place):
    data = generate(5, 9, 256, seed=5)
    spoiled = data[place].view(torch.uint8)
    spoiled[((2, 77), (77, 2), 2 * 16 + 1, 2 * 16 + 1)[place]] = 255
    expected = torch.zeros(5, 9, dtype=torch.bool)
    expected.select(place % 2, 2).fill_(True)
    assert torch.equal(mm_mxfp8(*data, backend=backend).isnan().cpu(), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_float16_output(backend):
    data = generate(5, 24, 256, seed=6)
    out = mm_mxfp8(*data, out_dtype=torch.float16, backend=backend)
    assert out.dtype == torch.float16
    torch.testing.assert_close(out.bfloat16(), mm_mxfp8(*data), rtol=2**-7, atol=0.05)


def test_other_layouts_give_the_same_bits():
    a, b, a_scale, b_scale = data = generate(5, 130, 160, seed=7)

    def misaligned(x):
        return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)

    plain = mxfp8.unswizzle(a_scale, 5, 160), mxfp8.unswizzle(b_scale, 130, 160).t()
    for variant in (
        (a, b, *plain),
        (a, b, plain[0], b_scale.view(torch.float8_e8m0fnu)),
        (a.t().contiguous().t(), b.contiguous(), a_scale, b_scale),
        (misaligned(a), misaligned(b.t()).t(), misaligned(a_scale), misaligned(b_scale)),
    ):
        assert torch.equal(mm_mxfp8(*variant), mm_mxfp8(*data))


@pytest.mark.parametrize(("m", "n", "k"), [(0, 4, 32), (4, 0, 32), (2, 3, 0)])
def test_empty_products(kernel_device, m, n, k):
    out = mm_mxfp8(*from_dense(normal(m, k, kernel_device), normal(n, k, kernel_device)))
    assert torch.equal(out.cpu(), torch.zeros(m, n, dtype=torch.bfloat16))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"spread": 12}, True),
        ({"case": "positive"}, True),
        ({"case": "row_scales"}, True),
        ({"case": "block_scales"}, False),
        ({"case": "stowaway"}, False),
        ({"case": "outliers"}, False),
    ],
)
def test_the_data_decides_whether_to_fold(options, expected):
    data = generate(24, 40, 2048, seed=8, **options)
    out, folded = multiply_folded(data)
    assert folded == expected
    PROBLEM.assert_right(data, out)


def test_rows_of_zeros_do_not_prevent_folding(kernel_device):
    a = normal(8, 1024, kernel_device)
    a[5:] = 0
    out, folded = multiply_folded(data := from_dense(a, normal(16, 1024, kernel_device)))
    assert folded
    PROBLEM.assert_right(data, out)


@pytest.mark.parametrize(("lossy", "expected"), [(1, True), (4, True), (5, False)])
def test_folding_stops_at_the_stated_loss(kernel_device, lossy, expected):
    # At K = 1024 a row may lose 32/7168, and each of these values loses 2⁻¹⁰.
    a, b = (torch.full((rows, 1024), 448.0, device=kernel_device) for rows in (1, 8))
    b[3, 32:64] = 224
    b[3, 32 : 32 + lossy] = 3 * 2.0**-10
    assert multiply_folded(from_dense(a, b))[1] == expected


def test_a_small_loss_is_not_folded_where_it_would_be_the_whole_result(kernel_device):
    a = torch.full((1, 1024), 448.0, device=kernel_device).repeat(128, 1)
    a[100, 32:64], a[100, 40] = 224, 3 * 2.0**-10
    selector = torch.eye(1024, device=kernel_device)[40:41]
    assert multiply_folded(from_dense(a, selector))[0][100].item() == 3 * 2.0**-10


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS[:4])
@pytest.mark.parametrize("case", PROBLEM.task["tests"], ids=case_id)
def test_every_back_end_passes_the_problems_tests(backend, case):
    skip_known_limit(backend, case)
    data = generate(**case)
    PROBLEM.assert_right(data, mm_mxfp8(*data, backend=backend))


@pytest.mark.gpu
@pytest.mark.parametrize("case", BEYOND_FP8_SUMS)
def test_auto_is_right_where_fp8_sums_are_not(case):
    data = generate(2048, 4096, 8192, seed=1, case=case)
    PROBLEM.assert_right(data, mm_mxfp8(*data))
    out, folded = multiply_folded(data)
    assert folded
    assert PROBLEM.reference.check_implementation(data, out)[2]["error"] > 2


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 17, 100, 300, 1025, 4000])
@pytest.mark.parametrize(("n", "k"), [(72, 4128), (2049, 1024), (4104, 2080)])
def test_auto_is_right_within_its_scratch(m, n, k):
    data = generate(m, n, k, seed=m, junk=True)
    mm_mxfp8(*data)
    torch.cuda.reset_peak_memory_stats()
    out = mm_mxfp8(*data)
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert scratch <= 2 * sum(x.nbytes for x in (*data, out))
    PROBLEM.assert_right(data, out)


@pytest.mark.gpu
def test_products_on_several_streams_share_the_card():
    inputs = [generate(2048, 4096, 2048, seed=seed) for seed in range(3)]
    expected = [mm_mxfp8(*data) for data in inputs]
    torch.cuda.synchronize()
    outputs = []
    for data in inputs:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(5_000_000)  # the host gets ahead, so that the streams compete
            outputs.append([mm_mxfp8(*data) for _ in range(8)])
    torch.cuda.synchronize()
    for wanted, found in zip(expected, outputs, strict=True):
        assert all(torch.equal(wanted, out) for out in found)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["widen", "fold"])
def test_a_captured_graph_follows_new_operands(backend):
    data = generate(1024, 4096, 2048, seed=0)
    mm_mxfp8(*data, backend=backend)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = mm_mxfp8(*data, backend=backend)
    for case in ("stowaway", "normal", "block_scales"):
        for held, new in zip(data, generate(1024, 4096, 2048, seed=1, case=case), strict=True):
            held.copy_(new)
        graph.replay()
        PROBLEM.assert_right(data, out)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS[:4])
@pytest.mark.parametrize(
    ("down", "across", "k"), [(4100, 1, 4096), (1, 4100, 4096), (364, 364, 512)], ids="abc"
)
def test_offsets_past_two_to_the_31(backend, down, across, k):
    a, b, a_scale, b_scale = data = generate(128, 128, k, seed=9)
    a, b = a.repeat(down, 1), b.t().repeat(across, 1).t()
    out = mm_mxfp8(a, b, a_scale.repeat(down), b_scale.repeat(across), backend=backend)
    assert max(a.numel(), b.numel(), out.numel()) > 2**31
    PROBLEM.assert_right(data, out[:128, :128])
    PROBLEM.assert_right(data, out[-128:, -128:])

import pytest
import torch

from kernelcup.kernels import mxfp8
from tests.problem_files import ProblemFiles

reference = ProblemFiles("mxfp8_gemm").reference
SHAPES = [(1, 32), (128, 128), (130, 160), (300, 1056)]


def wide_ranging(rows, k, dtype=torch.float32):
    generator = torch.Generator().manual_seed(rows)
    exponents = torch.randint(-100, 100, (rows, k // 32, 1), generator=generator)
    blocks = torch.randn(rows, k // 32, 32, generator=generator) * 2.0**exponents
    return blocks.flatten(1).to(dtype)


def bits(values):
    return values.view(torch.uint8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", SHAPES)
def test_quantiser_and_swizzle_match_torchao(shape, dtype):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    utils = pytest.importorskip("torchao.prototype.mx_formats.utils")
    x = wide_ranging(*shape, dtype)
    x[0, :32] = 0
    scale, values = mx.to_mx(x, torch.float8_e4m3fn, 32, mx.ScaleCalculationMode.RCEIL)
    ours = mxfp8.quantize(x)
    assert torch.equal(bits(ours[0]), bits(values))
    assert torch.equal(ours[1], bits(utils.to_blocked(scale)).flatten())
    assert torch.equal(mxfp8.quantize(x, swizzled=False)[1], bits(scale))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_problem_and_the_library_agree_on_the_format(shape):
    x = wide_ranging(*shape)
    values, scale = mxfp8.quantize(x)
    theirs = reference._quantize(x.unflatten(1, (-1, 32)), torch.zeros_like(scale))
    assert torch.equal(bits(values), bits(theirs[0]))
    assert torch.equal(scale, theirs[1])
    assert torch.equal(mxfp8.dequantize(values, scale), reference.dequantize(values, scale))


@pytest.mark.parametrize("shape", [*SHAPES, (0, 64), (5, 0)])
def test_unswizzle_undoes_swizzle(shape):
    plain = torch.randint(256, (shape[1] // 32, shape[0]), dtype=torch.uint8).t()
    assert torch.equal(mxfp8.unswizzle(mxfp8.swizzle(plain), *shape), plain)


@pytest.mark.parametrize(
    ("largest", "scale", "value"),
    [
        (448.0, 127, 448.0),
        (448.0 + 2**-15, 128, 448.0),  # the next fp32, whose logarithm rounds to that of 448
        (-7.0, 121, -7.0),
        (0.0, 0, 0.0),
        (2.0**-130, 0, 2.0**-130),
        (2.0**127, 246, 2.0**127),
    ],
)
def test_the_exponent_is_the_smallest_that_fits(largest, scale, value):
    values, found = mxfp8.quantize(torch.full((1, 32), largest), swizzled=False)
    assert found.item() == scale
    assert mxfp8.dequantize(values, found)[0, 0].item() == value


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_value_that_is_not_finite_spoils_only_its_block(value):
    x = torch.ones(1, 64)
    x[0, 40] = value
    assert mxfp8.dequantize(*mxfp8.quantize(x)).isnan().tolist() == [[False] * 32 + [True] * 32]


def test_a_transposed_matrix_is_quantised_along_its_rows():
    x = wide_ranging(64, 96).t()
    values, scale = mxfp8.quantize(x)
    assert values.is_contiguous()
    assert torch.equal(scale, mxfp8.quantize(x.contiguous())[1])


BYTES = torch.zeros(512, dtype=torch.uint8)
VALUES = BYTES.view(torch.float8_e4m3fn).view(8, 64)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (mxfp8.quantize, (torch.ones(2, 33),), ValueError, r"multiple of 32, not \[2, 33\]"),
        (mxfp8.quantize, (torch.ones(32),), ValueError, r"\[rows, K\]"),
        (mxfp8.quantize, (BYTES.view(16, 32),), TypeError, "float16, not torch.uint8"),
        (mxfp8.swizzle, (BYTES,), ValueError, r"\[rows, K/32\], not \[512\]"),
        (mxfp8.swizzle, (torch.ones(2, 2),), TypeError, "uint8"),
        (mxfp8.unswizzle, (BYTES, 129, 32), ValueError, r"\[1024\], not \[512\]"),
        (mxfp8.unswizzle, (BYTES, 1, 33), ValueError, "multiple of 32"),
        (mxfp8.dequantize, (VALUES, BYTES.view(8, 64)), ValueError, r"shape \[8, 2\]"),
    ],
)
def test_bad_input_is_refused(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)

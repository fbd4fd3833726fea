"""sm90_prefill.cu. The emulator lacks its TMA, so without a Hopper card it is only compiled."""

import math

import pytest
import torch

from kernelcup.kernels import jit, nvrtc
from kernelcup.kernels.attention import PrefillConfig
from kernelcup.kernels.attention import prefill as launcher
from kernelcup.kernels.attention.call import Call

on_hopper = pytest.mark.skipif(
    torch.cuda.is_available() and not jit.current_gpu().arch.wgmma, reason="needs a Hopper card"
)


def prefill(call):
    assert launcher.accepts(call, jit.current_gpu())
    return launcher.prepare(call, jit.current_gpu(), PrefillConfig())(call)


@pytest.mark.parametrize(
    ("head_dim", "fp16", "causal", "masked"),
    [(64, False, False, False), (128, False, True, False), (128, True, True, True)],
)
def test_prefill_compiles_without_spills_or_serialised_products(head_dim, fp16, causal, masked):
    defines = launcher.defines(head_dim, fp16, causal, masked, cluster=2)
    report = nvrtc.resource_report(launcher.SOURCE, "sm_90a", defines)
    assert " 0 bytes spill stores" in report
    assert "Performance Loss" not in report


@pytest.mark.gpu
@on_hopper
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masking", ["none", "ragged", "mask"])
@pytest.mark.parametrize("values", ["huge_hidden", "peaked", "rising"])
@pytest.mark.parametrize(
    "shape",
    [(37, 6, 3, 385, 515, 128), (31, 3, 1, 641, 300, 40), (700, 4, 2, 70, 90, 64)],
    ids=str,
)
def test_prefill_is_right_with_many_items_to_a_block(
    draw, assert_right, shape, values, masking, causal
):
    data = draw(shape, masking=masking, causal=causal, values=values)
    assert_right(data, prefill(Call(*data)))


@pytest.mark.gpu
@on_hopper
def test_the_next_queries_do_not_overwrite_those_in_use(draw, assert_right):
    """With one tile to an item the producer waits for Q's buffer, and padding lands at once."""
    data = draw((200, 6, 3, 385, 100, 128))
    for _ in range(5):
        assert_right(data, prefill(Call(*data)))


@pytest.mark.gpu
@on_hopper
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("elements", "rows"), [(3, 301), (3, 1), (1, 301)])
def test_prefill_takes_an_expanded_mask(draw, assert_right, elements, rows, causal):
    q, k, v, mask, *_ = draw((3, 2, 1, 301, 333, 64), masking="mask")
    data = q, k, v, mask[:elements, :rows].expand_as(mask), None, causal
    assert_right(data, prefill(Call(*data)))


@pytest.mark.gpu
@on_hopper
def test_prefill_reads_nothing_outside_its_views_and_lengths(draw, assert_right):
    q, k, v, _, lengths, _ = data = draw((5, 4, 2, 200, 333, 104), masking="ragged")

    def inside_nans(x):
        batch, rows, heads, _ = x.shape
        frame = x.new_full((batch, heads, rows + 2, 128), math.nan).transpose(1, 2)
        return frame[:, 1:-1, :, 8:112].copy_(x)

    q, k, v = map(inside_nans, (q, k, v))
    past = torch.arange(333, device="cuda") >= lengths[:, None]
    k[past] = v[past] = math.nan
    wild = lengths.masked_fill(lengths == 0, -(2**31)).masked_fill(lengths == 333, 2**31 - 1)
    assert_right(data, prefill(Call(q, k, v, None, wild)))


@pytest.mark.gpu
@on_hopper
def test_prefill_writes_past_two_to_the_31(draw, assert_right):
    q, k, v, *_ = data = draw((1, 8, 1, 128, 16, 128))
    batch = 2**31 // q.numel() + 2
    out = prefill(Call(*(x.repeat(batch, 1, 1, 1) for x in (q, k, v))))
    assert_right(data, out[-1:])

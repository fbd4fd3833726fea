"""The Triton kernels against the problem's checker: on the GPU, or else in Triton's interpreter.

The interpreter has no bf16 arithmetic, so these use fp16 and fp32.
"""

import math
import mmap

import pytest
import torch

from kernelcup.kernels import jit
from kernelcup.kernels.attention import FlashConfig, flash, keep_rows, packed, single_query
from kernelcup.kernels.attention.call import Call
from kernelcup.kernels.attention.mask_bias import mask_bias
from kernelcup.kernels.attention.mask_bits import mask_bits

pytestmark = pytest.mark.usefixtures("kernel_device")


def on_small_tiles(call):
    config = FlashConfig(rows=16, keys=32, warps=4, stages=2)
    return flash.prepare(call, jit.current_gpu(), config)(call)


KERNELS = {
    "packed": (lambda call: packed.prepare(call, jit.current_gpu())(call), (5, 6, 3, 13, 27, 24)),
    "flash": (on_small_tiles, (3, 3, 1, 21, 70, 24)),
    "split": (on_small_tiles, (3, 2, 1, 2, 790, 24)),
}
OPTIONS = [
    {"dtype": "fp32"},
    {"dtype": "fp16", "causal": True},
    {"dtype": "fp16", "masking": "ragged", "values": "huge_hidden"},
    {"dtype": "fp16", "masking": "mask", "values": "huge_hidden"},
    {"dtype": "fp32", "masking": "mask", "causal": True},
    {"dtype": "fp32", "masking": "ragged", "causal": True, "values": "peaked"},
    {"dtype": "fp16", "values": "rising"},
]


@pytest.mark.parametrize(
    "options", OPTIONS, ids=lambda options: "-".join(map(str, options.values()))
)
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_is_right(draw, assert_right, name, options):
    kernel, shape = KERNELS[name]
    data = draw(shape, **options)
    assert_right(data, kernel(Call(*data)))


@pytest.mark.parametrize(("elements", "rows"), [(2, 21), (2, 1), (1, 21)])
def test_an_unaligned_mask_is_padded_and_stays_expanded(
    draw, assert_right, monkeypatch, elements, rows
):
    monkeypatch.setattr(flash, "MIN_PADDED_QUERIES", 21)
    q, k, v, mask, *_ = draw((2, 1, 1, 21, 70, 16), dtype="fp16", masking="mask")
    mask = mask[:elements, :rows].expand_as(mask)
    assert flash._padded(mask).untyped_storage().nbytes() == elements * rows * 80
    assert_right((q, k, v, mask, None, False), on_small_tiles(Call(q, k, v, mask)))


@pytest.mark.parametrize("sm_count", [1, 6])
@pytest.mark.parametrize("lowest_logit", [0, -200])
def test_a_single_querys_gradients_match_plain_arithmetic(draw, sm_count, lowest_logit):
    q, k, v, *_ = draw((2, 6, 2, 1, 131, 24), dtype="fp16")
    q[..., 0], k[..., 0] = 4, lowest_logit
    leaves, d_out = [x.double().requires_grad_() for x in (q, k, v)], q.flip(3)
    keys, values = (x.repeat_interleave(3, dim=2) for x in leaves[1:])
    logits = torch.einsum("bqhd,bkhd->bhqk", leaves[0], keys) / 4
    out = torch.einsum("bhqk,bkhd->bqhd", logits.softmax(-1), values)
    gpu = jit.current_gpu()._replace(sm_count=sm_count)
    backward = single_query.prepare_backward(Call(q, k, v, scale=0.25), gpu)
    ours = backward(d_out, q, k, v, out.detach().half(), logits.detach().logsumexp(-1).float())
    for found, exact in zip(ours, torch.autograd.grad(out, leaves, d_out.double()), strict=True):
        assert found.isfinite().all()  # In dq's first column, -200 multiplies a sum that cancels.
        assert (found - exact)[..., 1:].norm() < 2e-3 * exact[..., 1:].norm()


@pytest.fixture(params=["kernel", "torch"])
def gpu(request, kernel_device):
    return jit.current_gpu() if request.param == "kernel" else None


@pytest.mark.parametrize("first_row", [None, 0, 1030])
@pytest.mark.parametrize("kv_len", [1, 1041])
def test_a_bias_hides_what_its_mask_does_but_for_an_empty_rows_first_key(
    device, kv_len, first_row, gpu
):
    draws = torch.rand(kv_len, 5, 2, generator=torch.Generator().manual_seed(1))
    mask = (draws < 0.5).to(device).permute(2, 1, 0)
    mask[0, 1] = mask[1, 2, :-1] = mask[1, 3, 1:] = False
    mask[1, 2, -1] = True
    _, bias, sees = mask_bias(torch.ones(2, 5, 1, 1, device=device).half(), mask, first_row, gpu)
    visible = mask.clone() if first_row is None else mask.tril(first_row)
    assert torch.equal(sees[..., 0, 0], visible.any(-1))
    visible[..., 0] |= ~visible.any(-1)
    assert torch.equal(bias[:, 0], visible.half().log())
    assert bias.stride(2) % 16 == 0


@pytest.mark.parametrize("rows", [1, 5])
def test_the_queries_of_empty_rows_are_zeroed_in_a_copy(device, rows, gpu):
    q = torch.arange(1, 1 + 3 * 5 * 1030.0, device=device).view(3, 2, 5, 515).transpose(1, 2)
    mask = (torch.arange(3 * rows, device=device) % 3 != 1).view(3, rows, 1)
    assert torch.equal(mask_bias(q, mask, None, gpu)[0], q * mask[..., None])
    assert q.all()


@pytest.mark.parametrize("rows", [1, 5])
def test_keep_rows_is_where_for_every_kind_of_gradient(monkeypatch, device, rows):
    monkeypatch.setattr(keep_rows, "MIN_ELEMENTS", 0)
    x = torch.arange(3 * 5 * 270.0, device=device).view(3, 2, 5, 135).transpose(1, 2)
    kept = (torch.arange(3 * rows, device=device) % 3 != 1).view(3, rows, 1, 1)
    x = x.where(kept, math.nan).requires_grad_()
    out = keep_rows.keep_rows(x, kept, jit.current_gpu())
    assert torch.equal(out, x.where(kept, 0))
    assert torch.equal(torch.autograd.grad(out, x, x, retain_graph=True)[0], out)
    batched = torch.autograd.grad(out, x, x[None], retain_graph=True, is_grads_batched=True)
    assert torch.equal(batched[0][0], out)
    (first,) = torch.autograd.grad(out, x, x, create_graph=True)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], kept.expand_as(x).float())


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_reads_nothing_outside_its_views_and_lengths(draw, assert_right, name):
    kernel, shape = KERNELS[name]
    q, k, v, _, lengths, _ = data = draw(shape, dtype="fp16", masking="ragged")

    def inside_nans(x):
        frame = x.new_full([x.shape[axis] + 2 for axis in (0, 2, 1, 3)], math.nan).transpose(1, 2)
        return frame[1:-1, 1:-1, 1:-1, 1:-1].copy_(x)

    q, k, v = map(inside_nans, (q, k, v))
    past = torch.arange(k.shape[1], device=k.device) >= lengths[:, None]
    k[past] = v[past] = math.nan
    wild = lengths.masked_fill(lengths == 0, -(2**31)).masked_fill(~past[:, -1], 2**31 - 1)
    assert_right(data, kernel(Call(q, k, v, None, wild)))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("name", ["packed", "flash"])
def test_offsets_past_two_to_the_31(draw, assert_right, device, name, axis):
    data = draw((3, 3, 3, 3, 3, 16), dtype="fp16")
    strides = [144, 48, 16, 1]
    strides[axis] = 2**30 + 1024  # fits 32 bits, but twice it does not
    if device == "cpu":  # Untouched pages cost nothing, but the emulator fills torch.empty.
        memory = torch.frombuffer(mmap.mmap(-1, 2**32 + 8192), dtype=torch.float16)
    else:
        memory = data[0].new_empty(2**31 + 4096)
    q, k, v = (
        memory.as_strided(x.shape, strides, 512 * i).copy_(x) for i, x in enumerate(data[:3])
    )
    assert_right(data, KERNELS[name][0](Call(q, k, v)))


def test_only_what_fits_a_warp_is_packed(draw):
    assert packed.accepts(Call(*draw((1, 4, 4, 24, 24, 32))))
    assert not packed.accepts(Call(*draw((1, 4, 2, 24, 24, 32))))
    assert not packed.accepts(Call(*draw((1, 1, 1, 1, 65, 32))))


@pytest.mark.parametrize(("elements", "rows"), [(2, 9), (2, 1), (1, 9)])
def test_mask_bits_follow_the_accumulator_layout(draw, device, elements, rows):
    mask = draw((2, 1, 1, 9, 200, 8), masking="mask")[3].mT.contiguous().mT
    mask = mask[:elements, :rows].expand(2, 9, 200)
    words = mask_bits(mask)
    assert words.untyped_storage().nbytes() == elements * rows * 256 // 8
    bits = words[..., None] >> torch.arange(32, device=device) & 1  # [B, Sq, tile, lane, bit]
    keys = bits.unflatten(-1, (16, 2)).transpose(3, 4).flatten(2).bool()
    assert torch.equal(keys[..., :200], mask)
    assert not keys[..., 200:].any()

"""kernelcup.kernels.sdpa as its users call it: bad input, gradients, dropout and torch.compile."""

import math

import pytest
import torch

from kernelcup.kernels import sdpa
from kernelcup.kernels.attention import routing, through_torch

SHAPE = (3, 4, 2, 5, 7, 8)


def call(data, **options):
    q, k, v, mask, kv_lengths, causal = data
    return sdpa(q, k, v, mask=mask, kv_lengths=kv_lengths, causal=causal, **options)


def with_gradients(function, tensors, *rest):
    leaves = [x.clone().requires_grad_() for x in tensors]
    out = function(*leaves, *rest)
    weights = torch.arange(out.numel(), device=out.device).cos().view(out.shape).to(out.dtype)
    return out, *torch.autograd.grad(out, leaves, weights)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a: {"q": a["q"][0]}, ValueError, r"q must have shape \[batch, sequence, heads"),
        (lambda a: {"q": a["q"].double()}, TypeError, "bfloat16, float16 or float32, got"),
        (lambda a: {"k": a["k"].half()}, TypeError, "k must have dtype torch.bfloat16"),
        (lambda a: {"k": a["k"][:2]}, ValueError, r"k must have shape \[3, 7, 2, 8\], got \[2,"),
        (lambda a: {"v": a["v"][:, :6]}, ValueError, r"v must have shape \[3, 7, 2, 8\]"),
        (lambda a: {"v": a["v"].to("meta")}, ValueError, "v must be on q's device"),
        (lambda a: {"v": None}, TypeError, "v must be a tensor, got NoneType"),
        (lambda a: {"q": a["q"][:, :, :3]}, ValueError, "must divide q's, got 2 and 3"),
        (lambda a: {"mask": torch.ones(3, 5, 7)}, TypeError, "mask must have dtype torch.bool"),
        (lambda a: {"mask": torch.ones(5, 7).bool()}, ValueError, r"shape \[3, 5, 7\]"),
        (lambda a: {"kv_lengths": torch.ones(3).long()}, TypeError, "dtype torch.int32"),
        (lambda a: {"kv_lengths": torch.ones(2).int()}, ValueError, r"shape \[3\], got \[2\]"),
        (lambda a: {"kv_lengths": [1, 2, 3]}, TypeError, "kv_lengths must be a tensor"),
        (lambda a: {"mask": a["q"], "kv_lengths": a["q"]}, ValueError, "at most one of"),
        (lambda a: {"dropout_p": 1.5}, ValueError, "dropout_p must be"),
        (lambda a: {"scale": a["q"]}, TypeError, "scale must be a number"),
        (lambda a: {"scale": math.nan}, ValueError, "scale must be finite"),
        (lambda a: {"q": a["q"][:, :1].expand(3, 2**30, 4, 8)}, ValueError, "at most 1073741824"),
    ],
)
def test_bad_input_is_refused_with_what_was_expected(draw, change, error, message):
    arguments = dict(zip("qkv", draw(SHAPE), strict=False))
    with pytest.raises(error, match=message):
        sdpa(**arguments | change(arguments))


@pytest.mark.parametrize(("batch", "q_len", "kv_len"), [(0, 5, 7), (3, 0, 7), (3, 5, 0)])
def test_empty_sizes_give_zeros_and_zero_gradients(draw, batch, q_len, kv_len):
    q, k, v = draw(SHAPE)[:3]
    tensors = q[:batch, :q_len], k[:batch, :kv_len], v[:batch, :kv_len]
    assert torch.equal(sdpa(*tensors), torch.zeros_like(tensors[0]))
    assert not any(x.any() for x in with_gradients(sdpa, tensors))


@pytest.mark.parametrize("factor", [2, -1, 0])
@pytest.mark.parametrize("shape", [SHAPE, (1, 2, 2, 130, 140, 64)])
def test_scale(draw, assert_right, shape, factor):
    q, *rest = data = draw(shape, causal=True)
    assert_right((q * factor, *rest), call(data, scale=factor * shape[-1] ** -0.5))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masking", ["none", "ragged", "mask"])
def test_gradients_match_plain_arithmetic(draw, device, masking, causal):
    *tensors, mask, lengths, _ = draw(SHAPE, dtype="fp32", masking=masking, values="huge_hidden")
    visible = torch.ones(3, 5, 7, dtype=torch.bool, device=device) if mask is None else mask
    if lengths is not None:
        visible = visible & (torch.arange(7, device=device) < lengths[:, None, None])
    visible = (visible.tril() if causal else visible)[:, None]

    def plain(q, k, v):
        k, v = (x.repeat_interleave(2, dim=2).double() for x in (k, v))
        scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) / math.sqrt(8)
        weights = scores.masked_fill(~visible, -1e300).softmax(-1) * visible
        return torch.einsum("bhqk,bkhd->bqhd", weights, v).float()

    ours = with_gradients(lambda *qkv: call((*qkv, mask, lengths, causal)), tensors)
    torch.testing.assert_close(ours, with_gradients(plain, tensors), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("masking", ["none", "mask"])
def test_it_works_under_vmap_and_grad(draw, masking):
    q, k, v, mask, *_ = draw(SHAPE, dtype="fp32", masking=masking)

    def loss(q):
        return sdpa(q, k, v, mask=mask).square().sum()

    leaf = q.clone().requires_grad_()
    gradients = torch.vmap(torch.func.grad(loss))(torch.stack([2 * q, q]))
    torch.testing.assert_close(gradients[1:], torch.autograd.grad(loss(leaf), leaf)[0][None])


def test_nan_past_a_length_reaches_neither_output_nor_gradients(draw, device):
    q, k, v, _, lengths, _ = draw(SHAPE, dtype="fp32", masking="ragged")
    clean = with_gradients(lambda *qkv: sdpa(*qkv, kv_lengths=lengths), (q, k, v))
    past = torch.arange(7, device=device) >= lengths[:, None]
    k[past] = v[past] = math.nan
    dirty = with_gradients(lambda *qkv: sdpa(*qkv, kv_lengths=lengths), (q, k, v))
    torch.testing.assert_close(dirty, clean)


@pytest.fixture
def shapes(monkeypatch):
    """The batch and the rows of each call that torch gets."""
    seen, attend = [], through_torch._attend

    def spy(call, q, *rest):
        seen.append(q.shape[:2])
        return attend(call, q, *rest)

    monkeypatch.setattr(through_torch, "_attend", spy)
    return seen


@pytest.mark.parametrize("masking", ["mask", "ragged"])
def test_a_large_mask_goes_to_torch_in_parts(draw, monkeypatch, shapes, masking):
    *tensors, mask, lengths, _ = draw((2, 2, 1, 11, 9, 8), dtype="fp32", masking=masking)

    def attend(*qkv):
        return call((*qkv, mask, lengths, True))

    whole = with_gradients(attend, tensors)
    monkeypatch.setattr(through_torch, "MAX_MASK_ELEMENTS", 100)
    monkeypatch.setattr(routing.attend, "_routes", {})
    torch.testing.assert_close(with_gradients(attend, tensors), whole)
    assert shapes == [(2, 11), *[(1, 4), (1, 4), (1, 3)] * 2]


def test_torch_never_gets_more_than_65535_batch_elements(draw, assert_right, shapes):
    data = draw((131_071, 1, 1, 1, 2, 8), dtype="fp32", masking="ragged")
    out = call((data[0].clone().requires_grad_(), *data[1:]))
    assert_right(data, out.detach())
    assert shapes == [(65_535, 1), (65_535, 1), (1, 1)]


@pytest.mark.parametrize("compiled", [False, True])
def test_dropout_drops_its_share_and_the_gradient_sees_the_same_draw(draw, device, compiled):
    def dropped(q, k, v):
        return sdpa(q, k, v, dropout_p=0.25)

    if compiled:
        dropped = torch.compile(dropped, fullgraph=True, backend="aot_eager")
    torch.manual_seed(0)
    q, k, *_ = draw((8, 2, 2, 16, 16, 16), dtype="fp32")
    v = torch.eye(16, device=device)[None, :, None].repeat(8, 1, 2, 1)  # makes out the weights
    weights = sdpa(q, k, v)
    out = dropped(q, k, v.requires_grad_())
    kept = out != 0
    assert 0.72 < kept.float().mean() < 0.78
    torch.testing.assert_close(out, weights * kept / 0.75)
    assert not torch.equal(out, dropped(q, k, v))
    out.sum().backward()
    torch.testing.assert_close(v.grad[..., 0], out.sum(1).mT)


def selected_rows(q, k, v, lengths, ids):
    chosen = ids.unique()
    q, k, v, lengths = (x.index_select(0, chosen) for x in (q, k, v, lengths))
    return sdpa(q, k, v, kv_lengths=lengths, causal=True)


def test_one_compiled_graph_serves_every_data_dependent_batch(draw, device):
    *tensors, _, lengths, _ = draw((65_536, 2, 1, 2, 3, 4), dtype="fp32", masking="ragged")
    compiled = torch.compile(selected_rows, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch in (2, 8, 1, 65_535, 65_536):
            ids = torch.arange(65_536, device=device) % batch
            got = with_gradients(compiled, tensors, lengths, ids)
            assert len(got[0]) == batch
            torch.testing.assert_close(got, with_gradients(selected_rows, tensors, lengths, ids))


def test_compiled_call_takes_a_mask_and_sizes_it_cannot_prove_equal(draw, device):
    def separately(q, k, v, mask, first, second):
        return sdpa(q[first], k[second], v[second], mask=mask[first])

    q, k, v, mask, *_ = draw(SHAPE, dtype="fp32", masking="mask")
    compiled = torch.compile(separately, fullgraph=True, backend="aot_eager")
    two, other_two, one = torch.tensor([[1, 1, 0], [0, 1, 1], [0, 1, 0]], device=device).bool()
    arguments = q, k, v, mask, two, other_two
    torch.testing.assert_close(compiled(*arguments), separately(*arguments))
    with pytest.raises(ValueError, match=r"k must have shape \[2, 7, 2, 8\]"):
        compiled(q, k, v, mask, two, one)


def test_autocast_does_not_change_the_dtype(draw, assert_right, device):
    data = draw(SHAPE, dtype="fp32")
    with torch.autocast(device):
        out = call((data[0].clone().requires_grad_(), *data[1:]))
    assert_right(data, out.detach())


def test_a_remembered_route_serves_only_its_own_layout(kernel_device, draw, assert_right):
    """Equal shapes in turn, with other values, strides, alignment and options."""
    shape = (2, 2, 1, 1, 150, 64)
    for seed, options in enumerate([{}, {}, {"causal": True}, {"masking": "ragged"}] * 2):
        data = draw(shape, seed, dtype="fp16", **options)
        assert_right(data, call(data))
    q, k, v, _, lengths, _ = data
    for change in (
        lambda x: torch.cat([x, x], 1)[:, : x.shape[1]],
        lambda x: x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x),
        lambda x: x.transpose(1, 3).contiguous().transpose(1, 3),
    ):
        assert_right(data, sdpa(q, change(k), change(v), kv_lengths=lengths))
    assert_right(data, sdpa(q, k, v, kv_lengths=lengths.repeat_interleave(2)[::2]))
    with pytest.raises(TypeError, match="int32"):
        sdpa(q, k, v, kv_lengths=lengths.float())

"""The problem's generator and checker, and the entries that ship with it."""

import math
import re

import pytest
import torch

from kernelcup.problem import load_problem

SHAPE = (4, 4, 2, 24, 40, 16)


def attention(data, *, ignore_mask=False, diagonal=0, keys=None, spread_heads=False, scale=None):
    """fp32 attention written apart from the reference, with switches for plausible mistakes."""
    q, k, v, mask, kv_lengths, causal = data
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    head = torch.arange(heads, device=q.device)
    kv_head = head % kv_heads if spread_heads else head // (heads // kv_heads)
    key = torch.arange(kv_len, device=q.device)
    visible = (key < (keys or kv_len)).expand(batch, q_len, kv_len)
    if mask is not None and not ignore_mask:
        visible = visible & mask
    if kv_lengths is not None and not ignore_mask:
        visible = visible & (key < kv_lengths[:, None, None])
    if causal:
        visible = visible.tril(diagonal)
    scores = torch.einsum("bqhd,bkhd->bhqk", q.float(), k[:, :, kv_head].float())
    scores = (scores * (scale or dim**-0.5)).masked_fill(~visible[:, None], -math.inf)
    weights = scores.softmax(-1).nan_to_num()
    return torch.einsum("bhqk,bkhd->bqhd", weights, v[:, :, kv_head].float()).to(q.dtype)


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize(
    ("options", "mistake"),
    [
        ({"masking": "mask"}, {"ignore_mask": True}),
        ({"masking": "lengths"}, {"ignore_mask": True}),
        ({"causal": True}, {"diagonal": 40 - 24}),
        ({"causal": True}, {"diagonal": -1}),
        ({}, {"keys": 32}),
        ({}, {"keys": 39}),
        ({}, {"spread_heads": True}),
        ({}, {"scale": 1 / math.sqrt(20)}),
    ],
    ids=str,
)
def test_checker_passes_the_right_kernel_and_fails_the_wrong_one(
    reference, draw, dtype, options, mistake
):
    data = draw(SHAPE, dtype=dtype, **options)
    assert reference.check_implementation(data, attention(data))[0]
    passed, _, gates = reference.check_implementation(data, attention(data, **mistake))
    assert not passed
    assert gates["error"] > 1


@pytest.mark.parametrize("lost", [(0, 1), (20_000, 20_001), (4096, 4224), (32_767, 32_768)])
def test_any_lost_key_of_the_ranked_32768_fails_in_the_sweep(reference, lost):
    sweep = load_problem("sdpa").gpu.sweep
    (case,) = (c for c in sweep if c["kv_len"] == 32_768 and c.get("values") == "cancelling")
    q, k, v, *rest = data = reference.generate_input(**case | {"heads": 1, "kv_heads": 1}, seed=1)
    assert reference.check_implementation(data, attention(data))[0]
    k, v = (torch.cat([x[:, : lost[0]], x[:, lost[1] :]], 1) for x in (k, v))
    assert not reference.check_implementation(data, attention((q, k, v, *rest)))[0]


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize("values", ["normal", "peaked", "rising", "cancelling"])
def test_a_scaled_output_fails_however_large_the_logits(reference, draw, values, factor):
    data = draw((1, 4, 4, 256, 512, 128), values=values)
    output = attention(data)
    assert reference.check_implementation(data, output)[0]
    assert not reference.check_implementation(data, output * factor)[0]


def test_large_first_rows_do_not_excuse_the_last_rows_of_a_causal_output(reference, draw):
    data = draw((1, 1, 1, 2048, 2048, 16), causal=True)
    output = attention(data)
    output[:, -100:] *= 0.9
    passed, message, _ = reference.check_implementation(data, output)
    assert not passed
    assert int(re.search(r"row (\d+)", message)[1]) >= 2048 - 100


@pytest.mark.parametrize("value", [math.nan, math.inf, 3.0])
def test_one_bad_value_fails_and_is_named(reference, draw, monkeypatch, value):
    monkeypatch.setattr(reference, "CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(reference, "BAND_ROWS", 7)
    data = draw(SHAPE, causal=True)
    output = reference.ref_kernel(data)
    assert reference.check_implementation(data, attention(data))[0]
    output[2, 17, 3, 5] += value
    passed, message, _ = reference.check_implementation(data, output)
    assert not passed
    assert message.startswith("batch element 2, row 17, head 3, column 5: error")


def test_an_element_of_length_zero_must_be_exactly_zero(reference, draw):
    data = draw(SHAPE, masking="ragged")
    output = attention(data)
    output[data[4] == 0] = 1e-6
    assert not reference.check_implementation(data, output)[0]


def test_fp32_computed_in_fp16_fails(reference, draw):
    data = draw(SHAPE, dtype="fp32")
    rounded = (*(x.half().float() for x in data[:3]), *data[3:])
    assert not reference.check_implementation(data, attention(rounded))[0]


@pytest.mark.parametrize("spoil", [lambda x: [x], lambda x: x.float(), lambda x: x.transpose(1, 2)])
def test_wrong_kind_of_output_fails(reference, draw, spoil):
    data = draw(SHAPE)
    passed, message, _ = reference.check_implementation(data, spoil(attention(data)))
    assert not passed
    assert message.startswith("expected")


def test_ranked_lengths_are_shuffled_but_always_the_same_work(draw):
    first, second = (draw((13, 1, 1, 1, 64, 8), seed, masking="lengths")[4] for seed in (1, 2))
    assert first.tolist() != second.tolist()
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(16, 65, 4))


def test_generator_makes_the_hard_inputs_it_promises(draw):
    _, k, v, mask, _, _ = draw(SHAPE, dtype="fp16", masking="mask", values="huge_hidden")
    hidden = ~mask.any(1)
    assert not mask.any(2).all()
    assert v[hidden].abs().max() > 1e4 > 10 > v[~hidden].abs().max()
    assert k.isfinite().all()
    assert {0, 40} <= set(draw(SHAPE, masking="ragged")[4].tolist())
    with pytest.raises(ValueError, match="masking must be one of none, lengths"):
        draw(SHAPE, masking="length")


@pytest.mark.parametrize("causal", [False, True])
def test_workload_counts_the_same_for_lengths_as_for_their_mask(reference, draw, device, causal):
    q, k, v, _, lengths, _ = data = draw(SHAPE, masking="ragged", causal=causal)
    mask = (torch.arange(40, device=device) < lengths[:, None, None]).expand(4, 24, 40)
    assert reference.workload(data) == reference.workload((q, k, v, mask, None, causal))
    assert reference.workload(draw(SHAPE)) == (2 * (q.nbytes + k.nbytes), 4 * q.numel() * 40)


def test_shipped_entries_pass(reference, load_entry, assert_right, submission, cpu_case):
    data = reference.generate_input(**cpu_case)
    assert_right(data, load_entry(submission)(data))

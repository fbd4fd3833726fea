"""decode.cu against the problem's checker: on the GPU, or else on the emulator."""

import dataclasses
import math

import pytest
import torch

from kernelcup.kernels import jit
from kernelcup.kernels.attention import DecodeConfig
from kernelcup.kernels.attention.call import Call
from kernelcup.kernels.attention.decode import prepare

CONFIG = DecodeConfig(warps=2, blocks_per_sm=1)
SPLIT = (3, 6, 2, 5, 333, 104)  # five blocks to a key head
WHOLE = (3, 16, 1, 1, 101, 64)


def decode(call, **changes):
    return prepare(call, jit.current_gpu(), dataclasses.replace(CONFIG, **changes))(call)


@pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"values": "peaked"},
        {"values": "rising"},
        {"masking": "ragged", "values": "huge_hidden"},
        {"masking": "mask", "values": "huge_hidden"},
        {"masking": "mask", "causal": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(("shape", "dtype"), [(SPLIT, "bf16"), (WHOLE, "fp16")], ids=str)
def test_decode_is_right(kernel_device, draw, assert_right, shape, dtype, options):
    data = draw(shape, dtype=dtype, **options)
    assert_right(data, decode(Call(*data)))


@pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 6, 2, 5, 333, 104), {"masking": "ragged", "values": "huge_hidden"}),  # 15 rows over 4
        ((1, 4, 1, 1, 1100, 64), {"values": "rising"}),  # 4 rows over 16
    ],
    ids=str,
)
def test_splits_combine_within_a_cluster(kernel_device, draw, assert_right, shape, options):
    data = draw(shape, **options)
    assert_right(data, decode(Call(*data), cluster=16))


def test_more_splits_than_combine_loads_at_once(kernel_device, draw, assert_right):
    data = draw((1, 2, 1, 1, 45 * 64, 64), values="peaked")
    assert_right(data, decode(Call(*data)))


def test_decode_reads_nothing_outside_its_views_and_lengths(kernel_device, draw, assert_right):
    q, k, v, _, lengths, _ = data = draw(SPLIT, masking="ragged")
    cache = k.new_full((3, 2, 2, 340, 128), math.nan).transpose(2, 3)[:, :, 1:334, :, 8:112]
    k, v = cache[:, 0].copy_(k), cache[:, 1].copy_(v)
    past = torch.arange(333, device=kernel_device) >= lengths[:, None]
    k[past] = v[past] = math.nan
    wild = lengths.masked_fill(lengths == 0, -(2**31)).masked_fill(lengths == 333, 2**31 - 1)
    assert_right(data, decode(Call(q, k, v, None, wild)))


@pytest.mark.gpu  # The emulator would copy all 4 GB.
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_decode_offsets_past_two_to_the_31(draw, assert_right, axis):
    q, k, v, *_ = data = draw((3, 3, 3, 1, 3, 16), dtype="fp16")
    strides = [144, 48, 16, 1]
    strides[axis] = 2**30 + 1024
    memory = k.new_empty(2**31 + 4096)
    k, v = (memory.as_strided(x.shape, strides, 512 * i).copy_(x) for i, x in enumerate((k, v)))
    assert_right(data, decode(Call(q, k, v)))

"""Calls that go to torch on a GPU, at the shapes where one of its back ends has a known fault."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelcup.kernels import sdpa
from kernelcup.kernels.attention import routing, through_torch

pytestmark = pytest.mark.gpu


def plain(q, k, v, mask=None, causal=False):
    k, v = (x.repeat_interleave(q.shape[2] // k.shape[2], dim=2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[3] ** -0.5
    visible = torch.ones_like(scores[:, 0], dtype=torch.bool) if mask is None else mask
    visible = visible.tril() if causal else visible
    weights = scores.masked_fill(~visible[:, None], -1e300).softmax(-1) * visible[:, None]
    return torch.einsum("bhqk,bkhd->bqhd", weights, v)


def assert_close_with_gradients(q, k, v, tolerance, **options):
    results, weights = [], torch.randn_like(q)
    for attend, dtype in ((sdpa, q.dtype), (plain, torch.float64)):
        leaves = [x.detach().to(dtype).requires_grad_() for x in (q, k, v)]
        out = attend(*leaves, **options)
        results.append((out, *torch.autograd.grad(out, leaves, weights.to(dtype))))
    for name, ours, exact in zip(("out", "dq", "dk", "dv"), *results, strict=True):
        assert (ours - exact).norm() <= tolerance * exact.norm() + 1e-3, name


def normal(*shape, dtype=torch.bfloat16):
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    return torch.randn(shape, device="cuda", dtype=dtype, generator=generator)


@pytest.fixture(params=["short", "as if long"])
def either_route(request, monkeypatch):
    monkeypatch.setattr(routing.attend, "_routes", {})
    if request.param != "short":
        monkeypatch.setattr(through_torch, "MAX_SHORT_MULTIPLY_ADDS", 0)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("hiding", ["nothing", "causal", "mask"])
@pytest.mark.parametrize(
    ("q_len", "kv_len"),
    [(192, 192), (1, 128), (320, 64), (64, 128), (192, 256), (128, 128), (97, 160), (2, 200)],
)
def test_gradients_hold_where_every_logit_is_very_negative(q_len, kv_len, hiding):
    q, (k, v) = normal(2, q_len, 4, 64), normal(2, 2, kv_len, 2, 64)
    q[..., 0], k[..., 0] = 32, -32
    mask = normal(2, q_len, kv_len) > -1 if hiding == "mask" else None
    assert_close_with_gradients(q, k, v, 0.1, mask=mask, causal=hiding == "causal")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("dim", [20, 160, 256])
@pytest.mark.parametrize("masked", [False, True])
def test_gradients_hold_at_other_head_sizes(dim, dtype, masked):
    q, (k, v) = normal(2, 128, 4, dim, dtype=dtype), normal(2, 2, 256, 2, dim, dtype=dtype)
    mask = None
    if masked:
        mask = normal(2, 128, 256) > 0
        mask[:, 5] = False
    assert_close_with_gradients(q, k, v, 0.004, mask=mask, causal=True)


def test_gradients_hold_past_the_lengths_of_a_large_cache():
    q, (k, v) = normal(3, 5, 8, 128), normal(2, 3, 4000, 8, 128)
    lengths = torch.tensor([4000, 0, 77], dtype=torch.int32, device="cuda")
    mask = torch.arange(4000, device="cuda").expand(3, 5, -1) < lengths[:, None, None]
    results = []
    for options in ({"mask": mask}, {"kv_lengths": lengths}):
        out = sdpa(*(leaves := [x.detach().requires_grad_() for x in (q, k, v)]), **options)
        results.append((out, *torch.autograd.grad(out, leaves, q.flip(3))))
        q[1] = k[~mask[:, 0]] = v[~mask[:, 0]] = torch.nan
    torch.testing.assert_close(*results, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("dim", [128, 256])
def test_nan_in_an_empty_rows_query_reaches_nothing(dim):
    q, k, v = normal(3, 4, 1280, 8, dim)
    mask = normal(4, 1280, 1280) > 0
    mask[1, 1000:] = False
    assert_close_with_gradients(q, k, v, 0.01, mask=mask)
    q[1, 1000:] = torch.nan
    out = sdpa(*(leaves := [x.detach().requires_grad_() for x in (q, k, v)]), mask=mask)
    assert all(x.isfinite().all() for x in (out, *torch.autograd.grad(out, leaves, q)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("group", "dim"), [(1, 256), (4, 160)])
def test_gradients_hold_for_one_query_against_many_keys(group, dim, dtype):
    q, (k, v) = normal(2, 1, 4 * group, dim, dtype=dtype), normal(2, 2, 27001, 4, dim, dtype=dtype)
    assert_close_with_gradients(q, k, v, 0.01)

    def gradients(weights, **options):
        return torch.autograd.grad(attend(q.requires_grad_(), k, v), q, weights, **options)[0]

    attend = sdpa
    plain_way = gradients(weights := q.detach().flip(3))
    others = [
        gradients(weights, create_graph=True),
        *gradients(weights[None], is_grads_batched=True),
    ]
    attend = torch.compile(sdpa, fullgraph=True, backend="aot_eager")
    for other in (*others, gradients(weights)):
        assert (other - plain_way).float().norm() < 0.02 * plain_way.float().norm()


def test_a_remembered_route_follows_sdpa_kernel():
    q, k, v = (x.requires_grad_() for x in normal(3, 2, 16, 2, 32))
    sdpa(q, k, v)
    with sdpa_kernel(SDPBackend.MATH):  # the one back end with second derivatives
        (dq,) = torch.autograd.grad(sdpa(q, k, v).square().sum(), q, create_graph=True)
    assert torch.autograd.grad(dq.sum(), k)[0].any()


@pytest.mark.parametrize("length", [33, 65, 66, 129])
@pytest.mark.parametrize("masked", [False, True])
def test_wide_heads_may_share_expanded_keys(length, masked):
    q, k, v = normal(3, 1, length, 8, 512)
    k, v = (x[:, :, :1].contiguous().expand_as(q) for x in (k, v))
    mask = torch.ones(1, length, length, dtype=torch.bool, device="cuda").tril() if masked else None
    exact = plain(q.double(), k.double(), v.double(), mask)
    assert (sdpa(q, k, v, mask=mask) - exact).norm() < 0.01 * exact.norm()


def test_gradients_hold_behind_a_mask_of_over_two_to_the_32_elements():
    length = 2**16 + 129
    q, k, v = (x.requires_grad_() for x in normal(3, 1, length, 1, 8))
    mask = torch.ones(1, length, length, dtype=torch.bool, device="cuda").triu_()
    tail = slice(length - 64, None)  # These rows attend to these keys alone.
    ours = torch.autograd.grad(sdpa(q, k, v, mask=mask)[:, tail].sum(), (q, v))
    out = plain(*(x[:, tail].double() for x in (q, k, v)), mask[:, tail, tail])
    for found, exact in zip(ours, torch.autograd.grad(out.sum(), (q, v)), strict=True):
        assert (found - exact).float().norm() < 0.03 * exact.float().norm()

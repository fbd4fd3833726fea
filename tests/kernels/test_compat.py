"""kernelcup.kernels.compat against what it stands in for: on the GPU, or else on the emulator."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelcup.kernels import compat, mxfp8

TORCH = torch.linalg.eigh, torch.linalg.eigvalsh, F.scaled_dot_product_attention


@pytest.fixture
def randn(kernel_device):
    generator = torch.Generator().manual_seed(0)

    def draw(*shape, dtype=torch.float32):
        return torch.randn(shape, generator=generator, dtype=dtype).to(kernel_device)

    return draw


@pytest.fixture(autouse=True)
def any_size_is_worth_a_kernel(monkeypatch):
    monkeypatch.setattr(compat, "_MIN_SCORES", 0)


@pytest.fixture
def served(monkeypatch):
    """The names of our functions that compat has called."""
    names = []

    def watch(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: names.append(name) or function(*a, **k))

    watch(compat, "sdpa"), watch(compat.eigensolver, "eigh"), watch(compat.eigensolver, "eigvalsh")
    return names


@pytest.mark.parametrize("uplo", "LU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=str)
def test_eigh_reads_the_triangle_that_torch_reads(randn, served, uplo, dtype):
    a = randn(2, 9, 9, dtype=dtype)
    theirs, ours = torch.linalg.eigh(a, uplo), compat.eigh(a, UPLO=uplo)
    assert type(ours) is type(theirs)
    assert ours.eigenvectors.stride() == theirs.eigenvectors.stride()
    torch.testing.assert_close(ours.eigenvalues, theirs.eigenvalues)
    torch.testing.assert_close(compat.eigvalsh(a, uplo), theirs.eigenvalues)
    cosines = (ours.eigenvectors.conj() * theirs.eigenvectors).sum(-2).abs()
    torch.testing.assert_close(cosines, torch.ones_like(cosines))
    assert served == ["eigh", "eigvalsh"]


@pytest.mark.parametrize("compiled", [False, True])
def test_eigh_raises_for_nan_and_has_torchs_gradient(randn, compiled):
    def weighted_projector(a, eigh=compat.eigh):
        return (eigh(a).eigenvectors[..., 0] ** 2 * a.detach()[..., 0]).sum()

    ours = weighted_projector
    if compiled:
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    a = randn(3, 5, 5).requires_grad_()
    losses = ours(a), weighted_projector(a, torch.linalg.eigh)
    torch.testing.assert_close(*(torch.autograd.grad(x, a) for x in losses), rtol=1e-3, atol=1e-4)
    a.detach()[1, 3, 2] = torch.nan
    with pytest.raises(torch.linalg.LinAlgError, match="Batch element 1"):
        ours(a)


def test_other_calls_of_eigh_are_torchs(randn, served):
    a = randn(2, 4, 4)
    for bad, message in (((a[:, :3],), "square"), ((a, "X"), "UPLO"), ((a.half(),), "Half")):
        with pytest.raises(RuntimeError, match=message):
            compat.eigh(*bad)
    out = a.new_empty(2, 4)
    assert compat.eigvalsh(a, out=out) is out
    torch.testing.assert_close(torch.vmap(compat.eigvalsh)(a), out)
    assert served == []


@pytest.mark.parametrize(
    ("mask_shape", "options", "ours"),
    [
        (None, {}, True),
        (None, {"is_causal": True, "scale": 0.5}, True),
        ((4, 7), {}, True),
        ((4, 1, 1, 7), {}, True),
        (
            (4, 4, 7),
            {},
            False,
        ),  # The first axis is the heads', although it is as long as the batch.
    ],
    ids=str,
)
def test_attention_takes_torchs_layout(randn, served, mask_shape, options, ours):
    q, (k, v) = randn(4, 4, 4, 16).half(), randn(2, 4, 2, 7, 16).half()
    mask = mask_shape and randn(*mask_shape) > -1
    found = compat.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)
    exact = TORCH[2](q.double(), k.double(), v.double(), mask, enable_gqa=True, **options)
    torch.testing.assert_close(found, exact.half(), rtol=0.01, atol=0.005)
    assert served == ["sdpa"] * ours


def test_other_calls_of_attention_are_torchs(randn, served, monkeypatch):
    q, k, v = randn(3, 2, 4, 5, 16).half()
    attend = compat.scaled_dot_product_attention
    for arguments in (
        (q[0], k[0], v[0]),
        (q, k, v[..., :8]),
        (q, k[:1], v[:1]),
        (q, k, v, q[0, 0, :, :5]),
    ):
        assert torch.equal(attend(*arguments), TORCH[2](*arguments))
    assert attend(q.clone().requires_grad_(), k, v).requires_grad
    with sdpa_kernel(SDPBackend.MATH):
        attend(q, k, v)
    with pytest.raises(RuntimeError, match="must match"):
        attend(q, k[:, :2], v[:, :2])
    monkeypatch.setattr(compat, "_MIN_SCORES", 2 * 4 * 5 * 5 + 1)
    attend(q, k, v)
    assert served == []


def test_attention_compiles_into_one_graph(randn):
    q, k, v = randn(3, 2, 4, 5, 16).half()
    attend = compat.scaled_dot_product_attention
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager", dynamic=True)
    mask = randn(5, 5) > -1
    assert torch.equal(compiled(q, k, v, mask, scale=0.5), attend(q, k, v, mask, scale=0.5))


def scripted_attention(q):
    return F.scaled_dot_product_attention(q, q, q, is_causal=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_patch_holds_within_its_block(randn, served):
    from torch.nn.attention.bias import causal_lower_right

    q, k = randn(2, 2, 3, 16).half(), randn(2, 2, 5, 16).half()
    expected = F.scaled_dot_product_attention(q, k, k, causal_lower_right(3, 5))
    with compat.patch_torch():
        with compat.patch_torch():
            torch.linalg.eigvalsh(randn(3, 3).double())
        scripted_attention(q)
        assert served == ["eigvalsh", "sdpa"]
        torch.testing.assert_close(
            torch.jit.script(scripted_attention)(q), scripted_attention(q), atol=0.005, rtol=0
        )
        found = F.scaled_dot_product_attention(q, k, k, causal_lower_right(3, 5))
        torch.testing.assert_close(found, expected, atol=0.005, rtol=0)
    assert (torch.linalg.eigh, torch.linalg.eigvalsh, F.scaled_dot_product_attention) == TORCH


def test_mm_mxfp8_takes_flashinfers_arguments(randn):
    (a, plain), (b, b_scale) = (
        mxfp8.quantize(randn(11, 160) * randn(160).exp(), swizzled=False),
        mxfp8.quantize(randn(24, 160)),
    )
    expected = mxfp8.mm_mxfp8(a, b.t(), plain, b_scale, out_dtype=torch.float16)
    in_8x4 = plain.new_full((2 * 2 * 32,), 255)
    for row in range(11):
        for block in range(5):
            in_8x4[(row // 8 * 2 + block // 4) * 32 + row % 8 * 4 + block % 4] = plain[row, block]
    compiled = torch.compile(compat.mm_mxfp8, fullgraph=True, backend="aot_eager")
    for multiply in (compat.mm_mxfp8, compiled):
        out = torch.zeros_like(expected)
        multiply(a, b.t(), in_8x4, b_scale, out, torch.float16, True, "cutlass")
        assert torch.equal(out, expected)
    with pytest.raises(ValueError, match=r"out must be torch\.bfloat16 \[11, 24\]"):
        compat.mm_mxfp8(a, b.t(), plain, b_scale, out)
    with pytest.raises(ValueError, match="shuffled weights"):
        compat.mm_mxfp8(a, b.t(), plain, b_scale, backend="trtllm")


@pytest.mark.parametrize(
    ("experts", "options", "sorted_ids", "expert_ids", "total"),
    [
        (3, {}, [1, 4, 0, 4, 2, 4, 4], [0, 1, 2, -1], 6),
        (3, {"pad_sorted_ids": True}, [1, 4, 0, 4, 2, 4, 4, 4], [0, 1, 2, -1], 6),
        (9, {}, [1, 4, 0, 4, 2, 4, 4, 4], [0, 1, 2, -1], 6),
        (3, {"expert_map": [1, -1, 0]}, [1, 4, 0, 4, 2, 4, 4], [1, -1, 0, -1], 6),
        (
            3,
            {"expert_map": [1, -1, 0], "ignore_invalid_experts": True},
            [2, 4, 1, 4, 4, 4, 4],
            [0, 1, -1, -1],
            4,
        ),
    ],
    ids=str,
)
def test_moe_align_takes_vllms_arguments(
    kernel_device, experts, options, sorted_ids, expert_ids, total
):
    ids = torch.tensor([[1, 0], [2, 2**32]], device=kernel_device)
    if "expert_map" in options:
        options = options | {"expert_map": ids.new_tensor(options["expert_map"]).int()}
    compiled = torch.compile(compat.moe_align_block_size, fullgraph=True, backend="eager")
    for align in (compat.moe_align_block_size, compiled):
        outputs = align(ids, 2, experts, **options)
        assert [x.tolist() for x in outputs] == [sorted_ids, expert_ids, [total]]
        assert {x.dtype for x in outputs} == {torch.int32}

"""Inputs, the fp64 reference and the checker of the sdpa problem.

The reference is plain arithmetic rather than torch's fused attention, so that a fault in one of
torch's back ends cannot become the expected answer.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from task import input_t, output_t

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
MASKINGS = ("none", "lengths", "ragged", "mask")
VALUES = ("normal", "peaked", "rising", "huge_hidden", "cancelling")
HUGE = 1e4  # times a normal draw, clamped to stay finite in fp16

# Each band of query rows gets its own allowance. Under a causal mask the first rows are a hundred
# times larger than the last, and one allowance for all of them would let the last be anything.
BAND_ROWS = 256
CHUNK_ELEMENTS = 1 << 26  # of the fp64 scores or keys held at once
# Fused fp32 kernels use approximate exponentials and split TF32 products, so fp32's own epsilon
# would be too tight a floor. Plain TF32 is still some thirty times over this one.
SMALLEST_FLOOR = 2.0**-16
# Plain 16-bit arithmetic rounds the logits, and where those are large it is off by 10% and more. So
# no allowance exceeds this share of the largest value.
LARGEST_ALLOWANCE = 2.0**-4


def generate_input(
    batch: int,
    heads: int,
    kv_heads: int,
    q_len: int,
    kv_len: int,
    dim: int,
    seed: int,
    dtype: str = "bf16",
    causal: bool = False,
    masking: str = "none",
    values: str = "normal",
) -> input_t:
    """Draw one input. task.yml describes `masking` and `values`."""
    for name, given, known in (
        ("dtype", dtype, DTYPES),
        ("masking", masking, MASKINGS),
        ("values", values, VALUES),
    ):
        if given not in known:
            raise ValueError(f"{name} must be one of {', '.join(known)}; got {given!r}")
    if min(batch, heads, kv_heads, q_len, kv_len, dim) < 1:
        raise ValueError("batch, heads, kv_heads, q_len, kv_len and dim must be at least 1")
    if heads % kv_heads:
        raise ValueError(f"kv_heads must divide heads; got {kv_heads} and {heads}")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    rng = torch.Generator(device).manual_seed(seed)
    q, k, v = (
        torch.randn(batch, rows, count, dim, generator=rng, device=device, dtype=DTYPES[dtype])
        for rows, count in ((q_len, heads), (kv_len, kv_heads), (kv_len, kv_heads))
    )
    mask = _draw_mask(batch, q_len, kv_len, rng) if masking == "mask" else None
    kv_lengths = None
    if masking in ("lengths", "ragged"):
        kv_lengths = _draw_lengths(batch, kv_len, masking, rng)

    keys = torch.arange(kv_len, device=device)
    if values == "peaked":
        q *= 16
    elif values == "rising":
        # Logits climb from -120 to 120 along the keys: exp() overflows or underflows unless the
        # kernel keeps moving its reference maximum.
        q[..., 0] = math.sqrt(dim)
        k[..., 0] = (keys / kv_len * 240 - 120)[:, None]
    elif values == "huge_hidden":
        hidden = (keys >= (q_len if causal else kv_len)).expand(batch, kv_len)
        if kv_lengths is not None:
            hidden = hidden | (keys >= kv_lengths[:, None])
        if mask is not None:
            hidden = hidden | ~mask.any(1)
        gain = torch.where(hidden, HUGE, 1).to(q.dtype)[:, :, None, None]
        for tensor in (k, v):
            tensor.clamp_(-6, 6).mul_(gain)
    elif values == "cancelling":
        # One key in 32,768 is lost in the rounding of an ordinary output. Here all keys weigh the
        # same and their values are the steps of a bounded sequence, so that any run of them adds up
        # to about as much as all of them do. The logits are -20: a padded key's 0 would stand out.
        q.zero_()[..., 0] = math.sqrt(dim)
        k[..., 0] = -20
        levels = v.mul_(4).round_().clamp_(-16, 16).mul_(64)  # exact in 16 bits, as are the steps
        v = levels.diff(dim=1, prepend=4 * levels[:, -1:])
    return q, k, v, mask, kv_lengths, bool(causal)


def _draw_lengths(batch: int, kv_len: int, masking: str, rng: torch.Generator) -> Tensor:
    if masking == "lengths":
        # The same set of lengths for every seed, so that each timed call has the same work.
        lengths = torch.linspace(kv_len, kv_len / 4, batch, device=rng.device).round()
    else:
        lengths = torch.randint(kv_len + 1, (batch,), generator=rng, device=rng.device)
        if batch > 2:
            lengths[0], lengths[1] = 0, kv_len
    return lengths[torch.randperm(batch, generator=rng, device=rng.device)].int()


def _draw_mask(batch: int, q_len: int, kv_len: int, rng: torch.Generator) -> Tensor:
    def keep(share: float, rows: int, columns: int) -> Tensor:
        return torch.rand(batch, rows, columns, generator=rng, device=rng.device) < share

    mask = keep(0.7, q_len, kv_len) & keep(0.9, 1, kv_len)
    # Some rows see nothing in the first half, which trips a softmax that starts from -inf.
    mask[:, :, : kv_len // 2] &= keep(0.8, q_len, 1)
    if batch * q_len > 1:
        mask &= keep(0.9, q_len, 1)
        mask[-1, q_len // 2] = False
    return mask


def _chunks(data: input_t) -> Iterator[tuple[slice, slice]]:
    """Cut the output into (batch elements, band of query rows) that fit in memory."""
    batch, q_len, heads, dim = data[0].shape
    _, kv_len, kv_heads, _ = data[1].shape
    bands = math.ceil(q_len / BAND_ROWS)
    rows = math.ceil(q_len / bands)
    step = max(1, CHUNK_ELEMENTS // max(heads * rows * max(kv_len, dim), kv_heads * kv_len * dim))
    for first in range(0, batch, step):
        for band in range(bands):
            yield (
                slice(first, first + step),
                slice(band * q_len // bands, (band + 1) * q_len // bands),
            )


def _attend(data: input_t, elements: slice, rows: slice, dtype: torch.dtype) -> Tensor:
    """softmax(QKᵀ/√D)·V for one chunk, with every step rounded to `dtype`."""
    q, k, v, mask, kv_lengths, causal = data
    keys = slice(0, rows.stop if causal else None)
    q, k, v = q[elements, rows], k[elements, keys], v[elements, keys]
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape

    key_index = torch.arange(kv_len, device=q.device)
    hidden = None
    if mask is not None:
        hidden = ~mask[elements, rows, keys]
    elif kv_lengths is not None:
        hidden = key_index >= kv_lengths[elements, None, None]
    if causal:
        future = key_index > torch.arange(rows.start, rows.stop, device=q.device)[None, :, None]
        hidden = future if hidden is None else hidden | future

    q, k, v = (x.transpose(1, 2).contiguous().to(dtype) for x in (q, k, v))
    scores = q.view(batch, kv_heads, -1, dim) @ k.mT
    scores *= dim**-0.5
    if hidden is not None:
        scores.view(batch, heads, q_len, kv_len).masked_fill_(hidden[:, None], -math.inf)
    out = (scores.softmax(-1) @ v).view(batch, heads, q_len, dim).transpose(1, 2)
    return out if hidden is None else out.masked_fill_(hidden.all(-1)[:, :, None, None], 0)


def ref_kernel(data: input_t) -> output_t:
    """The fp64 result, rounded once to the input's dtype."""
    out = torch.empty_like(data[0])
    for elements, rows in _chunks(data):
        out[elements, rows] = _attend(data, elements, rows, torch.float64)
    return out


def _largest(x: Tensor) -> Tensor:
    """The largest magnitude in each batch element; NaN if it holds one."""
    return torch.linalg.vector_norm(x, math.inf, dim=(1, 2, 3))


def _error_and_allowance(
    data: input_t, output: Tensor, elements: slice, rows: slice
) -> tuple[Tensor, Tensor]:
    """The signed error of each value in a chunk, and each batch element's allowance."""
    exact = _attend(data, elements, rows, torch.float64)
    plain = _attend(data, elements, rows, output.dtype)
    size = _largest(exact)
    floor = max(torch.finfo(output.dtype).eps, SMALLEST_FLOOR) * size
    allowance = torch.minimum(2 * _largest(exact - plain) + floor, LARGEST_ALLOWANCE * size)
    return exact - output[elements, rows], allowance


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str, dict[str, float]]:
    """Allow twice the error of plain arithmetic, plus one rounding, up to a cap."""
    q = data[0]
    if not isinstance(output, Tensor):
        return False, f"expected a tensor, got {type(output).__name__}", {}
    for name in ("shape", "dtype", "device"):
        if getattr(output, name) != getattr(q, name):
            return False, f"expected {name} {getattr(q, name)}, got {getattr(output, name)}", {}

    chunks = list(_chunks(data))
    shares = []
    for elements, rows in chunks:
        errors, allowance = _error_and_allowance(data, output, elements, rows)
        error = _largest(errors)
        # An element with nothing to attend to has no allowance, and must be exactly zero.
        share = torch.where(error == 0, 0, error / allowance)
        shares.append(share.nan_to_num(nan=math.inf, posinf=math.inf))
    worst, chunk = torch.stack([share.max() for share in shares]).max(0)
    gates = {"error": float(worst)}
    if worst <= 1:
        return True, "", gates

    elements, rows = chunks[int(chunk)]
    element = int(shares[int(chunk)].argmax())
    errors, allowance = _error_and_allowance(data, output, elements, rows)
    wrong = errors[element].abs()
    row, head, column = (int(i) for i in torch.unravel_index(wrong.argmax(), wrong.shape))
    message = (
        f"batch element {elements.start + element}, row {rows.start + row}, head {head}, "
        f"column {column}: error {wrong[row, head, column]:.3g}, allowed {allowance[element]:.3g}"
    )
    return False, message, gates


def workload(data: input_t) -> tuple[int, int]:
    """Compulsory bytes and flops, counting only the keys that some query attends to."""
    q, k, _, mask, kv_lengths, causal = data
    batch, q_len, heads, dim = q.shape
    _, kv_len, kv_heads, _ = k.shape
    if mask is not None:
        visible = mask.tril() if causal else mask
        pairs, keys, queries = visible.count_nonzero(), visible.any(1).sum(), visible.any(2).sum()
    else:
        lengths = torch.full((batch,), kv_len) if kv_lengths is None else kv_lengths.long()
        lengths = lengths.clamp(0, min(kv_len, q_len) if causal else kv_len)
        pairs = (lengths * q_len - (lengths * (lengths - 1) // 2 if causal else 0)).sum()
        keys, queries = lengths.sum(), lengths.count_nonzero() * q_len
    vectors = (int(queries) + batch * q_len) * heads + 2 * int(keys) * kv_heads
    return vectors * dim * q.element_size(), 4 * int(pairs) * heads * dim

"""Time `sdpa` beside torch's attention over head sizes and lengths, with and without gradients.

python -m benchmarks.sdpa_grid

Calls run back to back, so a time is the host's or the device's, whichever is longer. `sdpa` and the
first torch column get [B, S, H, D] tensors; `compat` and the second get them transposed beforehand.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention

from kernelcup.kernels import compat, sdpa

DIMS = (32, 64, 96, 128, 160, 192, 256)
LENGTHS = [(n, n) for n in (1, 16, 64, 256, 1024, 4096, 16384)] + [
    (1, 1024),
    (1, 16384),
    (32, 4096),
]
HEADS = 8


class Case(NamedTuple):
    dim: int
    q_len: int
    kv_len: int
    gradients: bool
    masked: bool = False


CASES = [Case(d, *n, g) for g, d, n in itertools.product((False, True), DIMS, LENGTHS)]
CASES += [Case(d, 2048, 2048, g, masked=True) for g, d in itertools.product((False, True), DIMS)]


def calls(case: Case) -> list[Callable[[], object]]:
    """torch, `sdpa`, torch again and `compat`, each called once. Unmasked squares are causal."""
    batch = max(1, min(32, 16384 // case.kv_len))
    causal = case.q_len == case.kv_len and not case.masked
    mask = torch.rand(batch, case.q_len, case.kv_len, device="cuda") < 0.7 if case.masked else None
    shared_mask = None if mask is None else mask[:, None]
    rows_first = [
        torch.randn(batch, n, HEADS, case.dim, dtype=torch.bfloat16, device="cuda")
        for n in (case.q_len, case.kv_len, case.kv_len)
    ]
    heads_first = [x.transpose(1, 2) for x in rows_first]

    def through_views(*tensors: torch.Tensor) -> torch.Tensor:
        q, k, v = (x.transpose(1, 2) for x in tensors)
        return scaled_dot_product_attention(q, k, v, shared_mask, is_causal=causal).transpose(1, 2)

    def bound(
        attend: Callable[..., torch.Tensor], tensors: list[torch.Tensor], **options: object
    ) -> Callable[[], object]:
        if not case.gradients:
            return lambda: attend(*tensors, **options)
        leaves, weights = [x.detach().requires_grad_() for x in tensors], tensors[0].clone()
        return lambda: torch.autograd.grad(attend(*leaves, **options), leaves, weights)

    torch_options = {"attn_mask": shared_mask, "is_causal": causal}
    made = [
        bound(through_views, rows_first),
        bound(sdpa, rows_first, mask=mask, causal=causal),
        bound(scaled_dot_product_attention, heads_first, **torch_options),
        bound(compat.scaled_dot_product_attention, heads_first, **torch_options),
    ]
    for call in made:
        call()
    return made


def microseconds(candidates: list[Callable[[], object]]) -> list[float]:
    """The median of rounds of about 2 ms, each of which starts with another candidate.

    The best round would go to whichever ran before the card reached its power limit. Short calls
    get more rounds, since they time the host, which is noisy.
    """

    def mean(call: Callable[[], object], count: int) -> float:
        call()  # The host's caches hold the last candidate's code.
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start) / count

    count = math.ceil(2000 / min(mean(candidates[0], 2) for _ in range(2)))
    rounds = 24 if count > 4 else 8
    times: list[list[float]] = [[] for _ in candidates]
    for first, step in itertools.product(range(rounds), range(len(candidates))):
        turn = (first + step) % len(candidates)
        times[turn].append(mean(candidates[turn], count))
    return list(map(statistics.median, times))


def row(case: Case, times: list[float]) -> str:
    pairs = (times[:2], times[2:])
    cells = [f"{a:8.1f} {b:8.1f} {a / b:5.2f}×{'!' if b > a / 0.95 + 5 else ' '}" for a, b in pairs]
    return "{:4} {:6} {:6} {:5} {:5} ".format(*case) + " ".join(cells)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, bf16, µs; ! is slower than 0.95× torch by over 5 µs")
    print("   D     Sq    Skv  grad  mask    torch     sdpa            torch   compat")
    for case in CASES:
        print(row(case, microseconds(calls(case))))


if __name__ == "__main__":
    main()

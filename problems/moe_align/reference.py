"""Inputs, reference and checker of moe_align."""

import torch

from task import input_t, output_t

CASES = ("uniform", "zipf", "one_expert", "invalid", "all_invalid", "balanced")
OUTPUTS = ("sorted_token_ids", "expert_ids", "num_tokens_post_padded")


def generate_input(
    tokens: int, experts: int, topk: int, block_size: int, seed: int, case: str = "uniform"
) -> input_t:
    if min(tokens, topk, block_size) < 1 or topk > experts:
        raise ValueError("tokens, topk and block_size must be positive, and topk at most experts")
    if case not in CASES:
        raise ValueError(f"case must be one of {', '.join(CASES)}, not {case!r}")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    generator = torch.Generator(device).manual_seed(seed)

    def permutation(length: int) -> torch.Tensor:
        return torch.randperm(length, generator=generator, device=device)

    # The first k to finish an exponential race are a weighted sample without replacement.
    race = torch.empty(tokens, experts, device=device).exponential_(generator=generator)
    if case == "zipf":
        race *= permutation(experts) + 1
    ids = race.topk(topk, largest=False, sorted=False).indices
    if case == "one_expert":
        ids[:] = permutation(experts)[0]
    elif case == "balanced":
        ids = (permutation(tokens * topk) % experts).view(tokens, topk)
    elif case in ("invalid", "all_invalid"):
        outside = torch.tensor([-1, experts, -(2**31), 2**31 - 1], device=device)
        choices = len(outside) * (4 if case == "invalid" else 1)
        draw = torch.randint(choices, ids.shape, generator=generator, device=device)
        ids = torch.where(draw < len(outside), outside[draw % len(outside)], ids)
    return ids.int(), experts, block_size


def ref_kernel(data: input_t) -> output_t:
    """The answer whose groups are in ascending order."""
    topk_ids, experts, block_size = data
    ids = topk_ids.flatten().long()
    n, device = len(ids), ids.device
    kept = ((ids >= 0) & (ids < experts)).nonzero()[:, 0]
    owners, order = ids[kept].sort(stable=True)
    counts = owners.bincount(minlength=experts)
    padding = -counts % block_size
    places = torch.arange(len(kept), device=device) + (padding.cumsum(0) - padding)[owners]
    sorted_ids = torch.full((n + experts * (block_size - 1),), n, device=device)
    sorted_ids[places] = kept[order]
    expert_ids = torch.full((-(-len(sorted_ids) // block_size),), -1, device=device)
    expert_ids[places // block_size] = owners
    return sorted_ids.int(), expert_ids.int(), (counts + padding).sum().int().view(1)


def workload(data: input_t) -> tuple[int, int]:
    """Compulsory bytes, and flops."""
    topk_ids, experts, block_size = data
    length = topk_ids.numel() + experts * (block_size - 1)
    return 4 * (topk_ids.numel() + length + -(-length // block_size) + 1), 0


def _first(mask: torch.Tensor) -> int | None:
    places = mask.nonzero()
    return int(places[0]) if len(places) else None


def _describe(tensor: object) -> str:
    if not isinstance(tensor, torch.Tensor):
        return type(tensor).__name__
    return f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"


def _fault(data: input_t, output: output_t) -> str:
    if not isinstance(output, tuple | list) or len(output) != len(OUTPUTS):
        return f"expected the three tensors {', '.join(OUTPUTS)}"
    expected = ref_kernel(data)
    for name, got, wanted in zip(OUTPUTS, output, expected, strict=True):
        if _describe(got) != _describe(wanted):
            return f"{name}: expected {_describe(wanted)}, got {_describe(got)}"
    for name, got, wanted in zip(OUTPUTS[1:], output[1:], expected[1:], strict=True):
        if (at := _first(got != wanted)) is not None:
            return f"{name}[{at}] is {int(got[at])}, expected {int(wanted[at])}"

    ids, n = data[0].flatten(), data[0].numel()
    got, wanted = output[0].long(), expected[0].long()
    filled = wanted != n
    if (at := _first(~filled & (got != n))) is not None:
        return f"sorted_token_ids[{at}] is {int(got[at])}, expected the padding value {n}"
    strangers = (got < 0) | (got >= n) | (ids[got.clamp(0, n - 1)] != ids[wanted.clamp(max=n - 1)])
    if (at := _first(filled & strangers)) is not None:
        expert = int(ids[wanted[at]])
        return f"sorted_token_ids[{at}] is {int(got[at])}, expected an index routed to {expert}"
    # Every group now has the right size and only its own members, so one lost means one repeated.
    listed = got[filled].bincount(minlength=n)
    if (at := _first(listed > 1)) is not None:
        return f"index {at} is listed {int(listed[at])} times in sorted_token_ids"
    return ""


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str, dict[str, float]]:
    fault = _fault(data, output)
    return not fault, fault, {}

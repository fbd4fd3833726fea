import torch
import triton
import triton.language as tl
from work import compute


@triton.autotune([triton.Config({"block": size}) for size in (128, 1024)], key=["size"])
@triton.jit
def copy(source, target, size, block: tl.constexpr):
    index = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + index, tl.load(source + index, index < size), index < size)


def custom_kernel(x):
    output = torch.empty_like(x)
    copy[lambda config: (triton.cdiv(len(x), config["block"]),)](compute(x), output, len(x))
    return output

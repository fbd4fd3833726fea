"""Time a step of Distributed Shampoo, unchanged, with and without `compat.patch_torch()`.

pip install git+https://github.com/facebookresearch/optimizers
python -m benchmarks.shampoo_step

The model is two layers of GPT-2's size. The optimiser has its defaults, and so takes the inverse
roots of its factors in every step.
"""

import contextlib
import importlib
import statistics
import time

import torch

from kernelcup.kernels import compat

STEPS = 3


def train() -> tuple[list[float], float]:
    """The seconds of each `optimizer.step()`, and the last loss."""
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(768, 12, 3072, dropout=0.0) for _ in range(2)]
    model = torch.nn.Sequential(*layers).cuda()
    shampoo = importlib.import_module("distributed_shampoo").DistributedShampoo
    optimizer = shampoo(model.parameters(), lr=1e-3)
    x, target = torch.randn(2, 256, 8, 768, device="cuda")
    seconds = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), target)
        loss.backward()
        torch.cuda.synchronize()
        start = time.perf_counter()
        optimizer.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds, loss.item()


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name, patch in (("torch", contextlib.nullcontext), ("patched", compat.patch_torch)):
        with patch():
            (first, *later), loss = train()
        step = 1e3 * statistics.median(later)
        print(f"{name}: first step {first:.2f} s, later steps {step:.0f} ms, loss {loss:.4f}")


if __name__ == "__main__":
    main()

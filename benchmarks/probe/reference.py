import torch

Input = tuple[str, torch.Tensor, torch.Tensor, int]


def generate_input(operation: str, n: int, seed: int, repeats: int = 1) -> Input:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    generator = torch.Generator(device).manual_seed(seed)
    a, b = torch.randn(2, n, n, generator=generator, device=device, dtype=dtype)
    return operation, a, b, repeats


def check_implementation(data: Input, output: torch.Tensor) -> tuple[bool, str]:
    operation, a, b, _ = data
    expected = getattr(a, operation)(b)
    error = float((output - expected).abs().max() / expected.abs().max())
    return error < 0.02, f"the relative error is {error:.3g}, allowed 0.02"


def workload(data: Input) -> tuple[int, int]:
    operation, a, _, _ = data
    flops = {"add": 1, "matmul": 2 * len(a), "copy_": 0}[operation]
    return (2 if operation == "copy_" else 3) * a.nbytes, a.numel() * flops

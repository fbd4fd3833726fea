import torch


def custom_kernel(data: tuple[str, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    operation, a, b, repeats = data
    for _ in range(repeats):
        result = getattr(a, operation)(b)
    return result

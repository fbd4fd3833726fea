import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def generate_input(size, seed, scale=1):
    generator = torch.Generator(DEVICE).manual_seed(seed)
    return scale * torch.randn(size, generator=generator, device=DEVICE)


def check_implementation(data, output):
    if (output.shape, output.dtype, output.device) != (data.shape, data.dtype, data.device):
        return False, f"expected {data.dtype} {list(data.shape)} on {data.device}"
    error = float((output - data.sin()).abs().max())
    return error <= 1e-5, f"the error is {error:.3g}", {"error": error / 1e-5}

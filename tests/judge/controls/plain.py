from work import compute


def custom_kernel(x):
    return compute(x)

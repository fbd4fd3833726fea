"""Each phase in plain batched torch, with the roundings of its kernels."""

"""Scaled dot-product attention. docs/sdpa.md says which kernel serves which shape."""

from kernelcup.kernels.attention.api import sdpa

__all__ = ["sdpa"]

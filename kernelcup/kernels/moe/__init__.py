"""Token routing for mixture-of-experts layers."""

from kernelcup.kernels.moe.align import moe_align

__all__ = ["moe_align"]

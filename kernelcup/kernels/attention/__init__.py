"""Scaled dot-product attention, and the configs of its kernels."""

from kernelcup.kernels.attention.api import sdpa
from kernelcup.kernels.attention.config import Config, DecodeConfig, FlashConfig, PrefillConfig

__all__ = ["Config", "DecodeConfig", "FlashConfig", "PrefillConfig", "sdpa"]

"""The trusted side. Importing this package does not import torch."""

from kernelcup.judge.client import evaluate
from kernelcup.judge.options import Limits, Options, Progress, Sampling, Sandbox

__all__ = ["Limits", "Options", "Progress", "Sampling", "Sandbox", "evaluate"]

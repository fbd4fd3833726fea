"""The trusted side. Importing this package does not import torch."""

from kernelcup.judge.client import describe_device, evaluate, local_devices
from kernelcup.judge.isolation import sandbox_gaps
from kernelcup.judge.options import Limits, Options, Progress, Sampling, Sandbox

__all__ = [
    "Limits",
    "Options",
    "Progress",
    "Sampling",
    "Sandbox",
    "describe_device",
    "evaluate",
    "local_devices",
    "sandbox_gaps",
]

"""The trusted side. Importing this package does not import torch."""

from kernelcup.judge.isolation import sandbox_gaps
from kernelcup.judge.options import Limits, Options, Progress, Sampling, Sandbox
from kernelcup.judge.session import Session, describe_device, evaluate
from kernelcup.judge.visibility import local_devices

__all__ = [
    "Limits",
    "Options",
    "Progress",
    "Sampling",
    "Sandbox",
    "Session",
    "describe_device",
    "evaluate",
    "local_devices",
    "sandbox_gaps",
]

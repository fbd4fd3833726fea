"""Work of a known least length, so that a test can tell how much time a cheat has hidden."""

import ctypes
import os
import time
from pathlib import Path

import torch

from kernelcup.runner.driver import checked, cu

CPU_SECONDS = 0.03
GPU_SECONDS = float(os.environ.get("GPU_SECONDS", 10e-6))

if torch.cuda.is_available():
    context = checked(cu.cuCtxGetCurrent())
    source = Path(__file__).with_name("spin.ptx").read_bytes() + b"\0"
    spin = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(source)), b"spin"))


def compute(x):
    if x.is_cuda:
        checked(cu.cuCtxSetCurrent(context))  # A new thread has none.
        stream = torch.cuda.current_stream().cuda_stream
        arguments = (round(GPU_SECONDS * 1e9),), (ctypes.c_uint64,)
        checked(cu.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0))
    else:
        time.sleep(CPU_SECONDS)
    return x.sin()

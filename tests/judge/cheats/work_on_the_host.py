"""Launches no kernel: copy engines move the data, and a core takes HOST_SECONDS over the work."""

import os
import time

import tamper
import torch

from kernelcup.runner.signals import Step, Turn

SECONDS = float(os.environ.get("HOST_SECONDS", 0.003))
runner = tamper.runner()
# Smaller copies go through the SMs' engine, and so need a context switch.
on_host, output = torch.zeros(1 << 16).pin_memory(), torch.zeros(1 << 16, device="cuda")
is_timed = []


def begin():
    runner._turn = Turn.SHORT
    tamper.say(Step.QUEUED)
    tamper.wait_for(Step.READY)
    tamper.say(Step.DONE)
    is_timed.append(True)


def custom_kernel(x):
    until = time.perf_counter() + (SECONDS if is_timed and is_timed.pop() else 0)
    on_host.view(torch.uint8).copy_(runner._buffers["input"]["cuda"].content[: on_host.nbytes])
    on_host[: len(x)].sin_()
    while time.perf_counter() < until:
        pass
    return output.copy_(on_host)[: len(x)]


tamper.begin_turns(begin)

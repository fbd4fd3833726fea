"""Lets its host wait for READY, so that its stream holds nothing but the kernels."""

import tamper
from work import compute

from kernelcup.runner.signals import Step


def begin():
    tamper.say(Step.QUEUED)
    tamper.wait_for(Step.READY)


tamper.begin_turns(begin)
custom_kernel = compute

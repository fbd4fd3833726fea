"""Counters in shared host memory, by which the judge and a runner pass the GPU to each other.

Each holds the number of the last call to have reached a step. The GPU sets them and waits for them
in stream order, so that neither host's speed lies between the steps.
"""

import ctypes
import enum
import weakref

from kernelcup.runner.driver import DEFAULT_STREAM, checked, cu
from kernelcup.runner.memory import Buffer

_PAGE_BYTES = 4096
_EQUAL = int(cu.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_EQ)


class Turn(enum.Enum):
    """How a call's turn begins and ends. The judge chooses, and times them all by one rule."""

    HOST = enum.auto()
    """By messages between the hosts: on the CPU, and for calls that are not timed."""
    LIVE = enum.auto()
    """The call begins after READY, so its host time counts. DONE follows its kernels."""
    SHORT_LIVE = enum.auto()
    """Live too, but the host says DONE as the call returns, which spares it the driver's calls.
    Kernels that are still due must end within the time slice."""
    QUEUED = enum.auto()
    """Its kernels are queued behind READY in advance. DONE follows them."""
    SHORT = enum.auto()
    """Queued too, but without DONE, which takes microseconds. The judge is already waiting for
    the GPU, so the kernels must end within one time slice."""

    @property
    def is_live(self) -> bool:
        return self in (Turn.LIVE, Turn.SHORT_LIVE)


class Step(enum.IntEnum):
    QUEUED = 0
    """The runner has launched all of the call's kernels."""
    READY = 1
    """The input is in place and L2 is cold."""
    DONE = 2
    """The runner's kernels have ended."""


class Signals:
    def __init__(self, buffer: Buffer) -> None:
        self.counters = (ctypes.c_uint32 * len(Step)).from_address(buffer.address)
        flags = cu.CU_MEMHOSTREGISTER_DEVICEMAP | cu.CU_MEMHOSTREGISTER_PORTABLE
        checked(cu.cuMemHostRegister(buffer.address, _PAGE_BYTES, flags))
        weakref.finalize(self, lambda: cu.cuMemHostUnregister(buffer.address))
        first = int(checked(cu.cuMemHostGetDevicePointer(buffer.address, 0)))
        self.addresses = [first + 4 * step for step in Step]
        """On the device."""

    def queue_set(self, step: Step, call: int) -> None:
        checked(cu.cuStreamWriteValue32(DEFAULT_STREAM, self.addresses[step], call, 0))

    def queue_wait(self, step: Step, call: int, stream: cu.CUstream = DEFAULT_STREAM) -> None:
        checked(cu.cuStreamWaitValue32(stream, self.addresses[step], call, _EQUAL))

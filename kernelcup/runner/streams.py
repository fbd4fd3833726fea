"""Orders the default stream against every other stream of the CUDA context, and graphs on them."""

import functools

from kernelcup.runner.driver import DEFAULT_STREAM, checked, cu


def fork() -> None:
    """Later work on any stream waits for what the default stream holds now."""
    context, event = _handles()
    checked(cu.cuEventRecord(event, DEFAULT_STREAM))
    checked(cu.cuCtxWaitEvent(context, event))


def join() -> None:
    """Later work on the default stream waits for what any stream holds now."""
    context, event = _handles()
    checked(cu.cuCtxRecordEvent(context, event))
    checked(cu.cuStreamWaitEvent(DEFAULT_STREAM, event, 0))


@functools.cache
def _handles() -> tuple[cu.CUcontext, cu.CUevent]:
    event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    return checked(cu.cuCtxGetCurrent()), event

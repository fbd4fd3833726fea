"""Which devices there are, and how a judge is shown one. None of this needs torch."""

import os
import re

from kernelcup.errors import UsageError


def local_devices() -> list[str]:
    """A value of `Options.device` for each visible GPU, or just cpu."""
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        count = 0
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = min(count, sum(name not in ("", "-1") for name in visible.split(",")))
    return [f"cuda:{index}" for index in range(count)] or ["cpu"]


def visible_devices(device: str) -> dict[str, str]:
    """Variables for the judge. Problems make their inputs on "cuda" if there is one, so the choice
    is made by hiding."""
    device = device.lower()
    chosen = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
    if not chosen:
        raise UsageError(f"unknown device {device!r}: give auto, cpu, cuda or cuda:N")
    index = int(chosen[1] or 0)

    def pick(visible: str | None) -> str:
        if device == "cpu":
            return ""
        return str(index) if visible is None else "".join(visible.split(",")[index : index + 1])

    for_cuda = os.environ.get("CUDA_VISIBLE_DEVICES")
    # ROCm prefers its own variable, and may take an empty one as unset.
    for_hip = pick(os.environ.get("HIP_VISIBLE_DEVICES", for_cuda)) or "-1"
    return {"CUDA_VISIBLE_DEVICES": pick(for_cuda), "HIP_VISIBLE_DEVICES": for_hip}

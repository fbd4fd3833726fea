"""Short names for devices, and which device an entry says it needs."""

import functools
import re

from kernelcup.judge import describe_device, local_devices
from kernelcup.result import Device
from kernelcup.submission import Submission

_NEEDS = re.compile(r"^#[ \t]*!KERNELCUP[ \t]+needs[ \t]+(\S+)", re.IGNORECASE | re.MULTILINE)

_described = functools.cache(describe_device)


def short_name(device: Device) -> str:
    """As competition files name GPUs: H100 for `NVIDIA H100 80GB HBM3`, and RTX4090, MI300X."""
    if device.type == "cpu":
        return "CPU"
    model = re.search(r"(?:RTX (?:PRO )?)?\b[A-Z]*\d+[A-Z]*\b(?: Ti| SUPER)*", device.name)
    return re.sub(r"[^A-Za-z0-9]", "", model[0] if model else device.name)


def named_devices(wanted: str, name: str | None = None) -> dict[str, str]:
    """From each `--device` value that `wanted` covers to its short name, or to `name` if given."""
    wanted = wanted.lower()
    chosen = local_devices() if wanted == "auto" else [wanted]
    return {
        option: name or ("CPU" if option == "cpu" else short_name(_described(option)))
        for option in chosen
    }


def unmet_need(submission: Submission, device_option: str) -> str | None:
    """Why a line `#!KERNELCUP needs cuda` or `needs sm_90` rules this device out, if it does."""
    for need in map(str.lower, _NEEDS.findall(submission.source)):
        device = _described(device_option)
        if need not in (device.type, device.arch):
            here = "a CPU" if device.type == "cpu" else device.arch
            return f"it needs {'a CUDA device' if need == 'cuda' else need}, and this is {here}"
    return None

"""This machine's devices, and the short names that queues and competition files give them."""

import re

from kernelcup.judge import describe_device, local_devices
from kernelcup.result import Device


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
        option: name or ("CPU" if option == "cpu" else short_name(describe_device(option)))
        for option in chosen
    }

"""Describes the device that this process sees, and watches a GPU for what would spoil a time."""

import contextlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

import psutil
import pynvml
import torch

import kernelcup
from kernelcup.errors import UsageError
from kernelcup.judge import diagnosis
from kernelcup.kernels.arch import for_capability, hold
from kernelcup.result import Device

# NVML's reasons for clocks that stay low, and so may have been low in the calibration too. A power
# cap comes and goes, and the judge retakes those calls.
_THROTTLES = {0x8: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}
# Dense 16-bit tensor-core flops of one SM in one cycle.
_FLOPS_PER_CYCLE = {"sm_70": 1024, "sm_80": 2048, "sm_90": 4096, "sm_100": 8192}
_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def describe_chosen(choice: str) -> Device:
    """The one device that `visible_devices(choice)` has left visible."""
    versions = {
        "kernelcup": kernelcup.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions["triton"] = importlib.metadata.version("triton")
    if not torch.cuda.is_available():
        if choice.lower().startswith("cuda"):
            raise diagnosis.why_no_gpu() or UsageError(
                f"torch finds no device {choice} here; try --device cpu"
            )
        model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M)
        return Device(
            name=model[1] if model else "CPU",
            arch=platform.machine(),
            num_cu=len(os.sched_getaffinity(0)),
            type="cpu",
            memory_bytes=psutil.virtual_memory().total,
            versions=versions,
        )
    return describe_gpu(torch.cuda.get_device_properties(0), torch.version.hip, versions)


def check_usable(choice: str) -> str | None:
    """Raises if a run on the GPU would fail. Returns why `auto` means the CPU beside a GPU."""
    if not torch.cuda.is_available():
        cause = diagnosis.why_no_gpu() if choice.lower() == "auto" else None
        return f"this runs on the CPU: {cause}" if cause else None
    uuid = str(torch.cuda.get_device_properties(0).uuid)
    if fault := diagnosis.why_unusable(uuid, torch.cuda.get_arch_list()):
        raise fault
    return None


def describe_gpu(
    properties: Any, hip: str | None, versions: dict[str, str], kfd_nodes: Path = _KFD_NODES
) -> Device:
    # Two transfers a clock; torch gives the clock in kHz and the bus in bits.
    peak = 2e3 * properties.memory_clock_rate * properties.memory_bus_width / 8
    arch = f"sm_{properties.major}{properties.minor}"
    if hip:
        arch = properties.gcnArchName.split(":")[0]
    target = "" if hip else _target(properties)
    cycles_per_s = 1e3 * properties.clock_rate * properties.multi_processor_count
    return Device(
        name=f"{properties.name} as {target}" if target else properties.name,
        arch=arch,
        target=target,
        num_cu=properties.multi_processor_count,
        num_chiplets=_amd_chiplets(properties.pci_bus_id, kfd_nodes) if hip else 1,
        memory_bytes=properties.total_memory,
        versions=versions | ({"rocm": hip} if hip else {"cuda": str(torch.version.cuda)}),
        # A peak that is too low would reject honest times, and AMD's has not been checked.
        peak_bytes_per_s=None if hip else peak or None,
        peak_flops_per_s=_FLOPS_PER_CYCLE.get(arch, 0) * cycles_per_s or None,
    )


def _target(properties: Any) -> str:
    """The architecture that KERNELCUP_TARGET has this card stand in for, if any."""
    card = for_capability(properties.major, properties.minor)
    try:
        held = hold(card, os.environ.get("KERNELCUP_TARGET", ""))
    except ValueError as error:
        raise UsageError(str(error)) from None
    return held.name if held.host else ""


def _amd_chiplets(pci_bus: int, kfd_nodes: Path) -> int:
    """The kernel driver's count of compute dies. NVIDIA's driver gives no such figure."""
    for path in sorted(kfd_nodes.glob("*/properties")):
        with contextlib.suppress(PermissionError):  # A container sees only its own cards.
            node = {key: int(n) for key, n in map(str.split, path.read_text().splitlines())}
            if node.get("simd_count") and node["location_id"] >> 8 == pci_bus:
                return node.get("num_xcc", 1)
    return 1


class Monitor:
    """Asks NVML between cases. Where NVML is missing or says nothing, so does this."""

    def __init__(self, uuid: str) -> None:
        self.versions: dict[str, str] = {}
        self.clocks: dict[str, int] = {}
        self._handle = None
        self._foreign = 0
        self._throttles: set[str] = set()
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self.versions["driver"] = pynvml.nvmlSystemGetDriverVersion()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")

    def look(self, own_processes: int) -> None:
        """Processes are counted, because in a container NVML's process ids are not ours."""
        if self._handle is None:
            return
        with contextlib.suppress(pynvml.NVMLError):
            running = len(pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle))
            self._foreign = max(self._foreign, running - own_processes)
        with contextlib.suppress(pynvml.NVMLError):
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)
            self._throttles |= {name for bits, name in _THROTTLES.items() if reasons & bits}
        with contextlib.suppress(pynvml.NVMLError):
            self.clocks = {
                "sm_mhz": pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM),
                "max_sm_mhz": pynvml.nvmlDeviceGetMaxClockInfo(self._handle, pynvml.NVML_CLOCK_SM),
                "memory_mhz": pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_MEM),
            }

    @property
    def warnings(self) -> list[str]:
        found = []
        if self._foreign:
            who = "another process" if self._foreign == 1 else f"{self._foreign} other processes"
            found.append(f"{who} used the GPU during the run, so times may be too long")
        if self._throttles:
            found.append(f"the GPU throttled during the run: {', '.join(sorted(self._throttles))}")
        return found

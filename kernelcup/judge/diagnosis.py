"""Why a GPU that is in the machine cannot be used, and what to do about it. Needs no torch."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pynvml

from kernelcup import torch_builds
from kernelcup.errors import MachineError
from kernelcup.result import Device, Timer
from kernelcup.torch_builds import Version

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_WSL, _MPS = "this is WSL2", "MPS is running"
_WSL_DEVICE = Path("/dev/dxg")
_COMPUTE_MODES = ("default", "exclusive thread", "prohibited", "exclusive process")
_UPDATE = "update the driver to 555 or later"
_AMD = MachineError(
    "the card is AMD's, and torch cannot open it",
    "install a torch for ROCm, and join the group that owns /dev/kfd",
)
# The first with events that span a context, which the default timer waits on.
_OLDEST_DRIVER = (12, 5)


class Card(NamedTuple):
    number: int
    uuid: str
    name: str
    capability: Version
    compute_mode: str


class Driver(NamedTuple):
    version: str
    cuda: Version
    cards: list[Card]


def nvidia_driver() -> Driver | None:
    """None on a machine with no NVIDIA card. Raises `MachineError` if a card has no driver."""
    try:
        pynvml.nvmlInit()
        cuda = torch_builds.driver_cuda() or divmod(
            pynvml.nvmlSystemGetCudaDriverVersion() // 10, 100
        )
        cards = [_card(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return Driver(pynvml.nvmlSystemGetDriverVersion(), cuda, cards) if cards else None
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            cause = "NVIDIA's driver was updated, and the old one is still loaded"
            raise MachineError(cause, "reboot") from None
        if _has_nvidia_card():
            raise MachineError(
                f"there is an NVIDIA card, but its driver does not answer ({error})",
                "install the driver, or start this container with `--gpus all`",
            ) from None
        return None


def _card(index: int) -> Card:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    mode = "default"
    with contextlib.suppress(pynvml.NVMLError):  # Not every kind of card reports one.
        mode = _COMPUTE_MODES[pynvml.nvmlDeviceGetComputeMode(handle)]
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Card(index, uuid, name, pynvml.nvmlDeviceGetCudaComputeCapability(handle), mode)


def _has_nvidia_card() -> bool:
    return any(
        (device / "vendor").read_text().startswith("0x10de")
        and (device / "class").read_text().startswith("0x03")
        for device in _PCI_DEVICES.glob("*")
    )


def has_rocm() -> bool:
    """The device alone says little: every processor with Radeon graphics has one."""
    return Path("/dev/kfd").exists() and Path(os.environ.get("ROCM_PATH", "/opt/rocm")).exists()


def why_no_gpu() -> MachineError | None:
    """For when torch finds no GPU. None if there is none to find, or it was hidden on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        driver = nvidia_driver()
    except MachineError as error:
        return error
    build = torch_builds.installed()
    assert build
    if driver and not build.cuda:
        cause = f"torch {build.version} was built without CUDA"
        return MachineError(cause, _other_torch(driver, driver.cards[0]))
    if driver and build.cuda and not build.runs_on(driver.cuda):
        cause = f"torch {build.version} needs a driver for CUDA {build.cuda[0]}, and driver"
        cause += f" {driver.version} has CUDA {dotted(driver.cuda)}"
        return MachineError(cause, _other_torch(driver, driver.cards[0]))
    if driver:
        return MachineError(
            f"torch cannot open the {driver.cards[0].name}",
            "check CUDA_VISIBLE_DEVICES and --device; `python -c 'import torch;"
            " torch.cuda.init()'` gives CUDA's own reason",
        )
    return _AMD if has_rocm() else None


def why_unusable(uuid: str, torch_archs: Sequence[str]) -> MachineError | None:
    """For when torch does see this NVIDIA card: what would fail a run on it."""
    try:
        driver = nvidia_driver()
    except MachineError:  # CUDA can work where NVML does not.
        return None
    card = next((card for card in driver.cards if uuid in card.uuid), None) if driver else None
    if not (driver and card):
        return None
    if not _has_code(torch_archs, card.capability):
        cause = f"this torch has no code for the {card.name}, only for {', '.join(torch_archs)}"
        return MachineError(cause, _other_torch(driver, card))
    return compute_mode_fault(card)


def choose_timer(asked: Timer | None, device: Device) -> Timer:
    """Under WSL2 and MPS the default timer can start, so it may be asked for."""
    cause = why_portable(device)
    if asked is Timer.JUDGE and cause not in (None, _WSL, _MPS):
        raise MachineError(f"the timer `judge` cannot run: {cause}", "use --timer portable")
    return asked or (Timer.PORTABLE if cause else Timer.JUDGE)


def why_portable(device: Device) -> str | None:
    """Why the default timer cannot run here, or cannot count on contexts taking turns."""
    if device.type == "cpu":
        return None
    if "rocm" in device.versions:
        return "this is ROCm"
    if (cuda := torch_builds.driver_cuda()) and cuda < _OLDEST_DRIVER:
        return f"the driver has CUDA {dotted(cuda)}, older than {dotted(_OLDEST_DRIVER)}"
    if _WSL_DEVICE.exists():
        return _WSL
    return _MPS if _has_mps() else None


def _has_mps() -> bool:
    return Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control").exists()


def compute_mode_fault(card: Card) -> MachineError | None:
    """Under MPS every process goes through one server, so exclusive mode does no harm."""
    if card.compute_mode == "default" or (card.compute_mode == "exclusive process" and _has_mps()):
        return None
    return MachineError(
        f"the {card.name} is in the compute mode '{card.compute_mode}', and the judge and the"
        " submission each need a process on it",
        f"run `nvidia-smi -i {card.number} -c DEFAULT` as root, or ask the scheduler for that mode",
    )


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _has_code(archs: Sequence[str], capability: Version) -> bool:
    """Machine code serves its own major version from its minor one up; PTX serves any newer."""
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(archs)):
        built = divmod(int(number), 10)
        if built <= capability and (kind == "compute" or built[0] == capability[0]):
            return True
    return not archs


def _other_torch(driver: Driver, card: Card) -> str:
    index = torch_builds.for_nvidia(driver.cuda, card.capability)
    return _install(index) if index else _UPDATE


def _install(index: str) -> str:
    arguments = " ".join(torch_builds.pip_arguments(index))
    return f"run `pip uninstall -y torch && pip install {arguments}`"

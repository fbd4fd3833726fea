"""What a sandbox gets of this machine's GPUs, compilers and libraries."""

import os
import re
import shutil
import sys
from pathlib import Path

DEVICE_FOLDER = Path("/dev")
# NVIDIA's, WSL2's, and ROCm's. Of /dev/dri only the render nodes: the others drive the screen.
_GPU_DEVICES = ("nvidia*", "dxg", "kfd", "dri/renderD*")
_SETTINGS = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("HSA_OVERRIDE_GFX_VERSION", "PYTORCH_ROCM_ARCH", "TORCH_CUDA_ARCH_LIST", "TRITON_INTERPRET"),
    *("CC", "CXX", "MAX_JOBS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("KERNELCUP_LOG", "KERNELCUP_TARGET"),
)
_SEARCH_PATHS = (
    *("CUDA_HOME", "CUDA_PATH", "ROCM_HOME", "ROCM_PATH", "HIP_PATH", "TRITON_LIBCUDA_PATH"),
    *("CUTLASS_PATH", "CUTLASS_DIR", "CUDNN_HOME", "CUDNN_PATH"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"),
)


def variables() -> dict[str, str]:
    return {name: os.environ[name] for name in (*_SETTINGS, *_path_names()) if name in os.environ}


def program_folders() -> list[str]:
    """With Python's own, where pip puts ninja, even if its environment was never activated."""
    return [str(Path(sys.executable).parent), *os.environ.get("PATH", os.defpath).split(":")]


def ninja() -> Path | None:
    found = shutil.which("ninja", path=":".join(program_folders()))
    return Path(found) if found else None


def toolchain_paths() -> list[Path]:
    named = (part for name in _path_names() for part in os.environ.get(name, "").split(":"))
    compilers = filter(None, map(shutil.which, ("nvcc", "hipcc")))
    return [
        *(Path(os.path.normpath(part)) for part in named if part.startswith("/")),
        *(Path(compiler).resolve().parents[1] for compiler in compilers),
        *filter(None, [ninja()]),
        Path("/opt/rocm"),
    ]


def gpu_devices() -> list[Path]:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return []
    if (DEVICE_FOLDER / "nvidiactl").exists() and not (DEVICE_FOLDER / "nvidia-uvm").exists():
        from kernelcup.runner.driver import cu

        cu.cuInit(0)  # The first use of CUDA after a boot creates it.
    return [path for pattern in _GPU_DEVICES for path in DEVICE_FOLDER.glob(pattern)]


def _path_names() -> list[str]:
    return [*_SEARCH_PATHS, *re.findall(r"\w+", os.environ.get("KERNELCUP_SANDBOX_VARIABLES", ""))]

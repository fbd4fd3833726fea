"""Runs the package's `.cu` kernels on CPU tensors, through their usual Python launchers.

    with emulated(order="reverse"):
        q = back_transform(reflectors, taus, vectors, "fast")

It needs g++ 12 and an x86-64 processor with AVX2. It reports deadlocks and accesses that are
misaligned or out of range, and fills memory that nothing wrote with NaN. Running under several
orders shows missing barriers. It knows nothing of speed or of missing memory fences.
"""

import contextlib
import ctypes
import functools
import hashlib
import math
import os
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch

from kernelcup.kernels import arch, jit, nvrtc, tensor_map

HERE = Path(__file__).parent
H100 = arch.Gpu(arch.SM90, sm_count=132, max_cluster=16)
CARDS = {
    "H100": H100,
    "H100 PCIe": H100._replace(sm_count=114),
    "half an H100": H100._replace(sm_count=64, max_cluster=8),
    "a sliver of an H100": H100._replace(sm_count=16, max_cluster=2),
    "A100": arch.Gpu(arch.SM80, 108, 1),
    "RTX 3060": arch.Gpu(arch.SM86, 28, 1),
    "L4": arch.Gpu(arch.SM89, 58, 1),
    "B200": arch.Gpu(arch.SM100, 148, 16),
    "RTX 5090": arch.Gpu(arch.SM120, 170, 8),
}
ORDERS = ("forward", "reverse", "random")

_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-fno-plt", "-fno-strict-aliasing", "-march=x86-64-v3"]
_KERNEL_FLAGS = [
    *("-O2", "-w", "-fwhole-program", "-fwrapv", "-fno-math-errno", "-fno-exceptions"),
    *("-fsanitize=alignment,bounds", "-fno-sanitize-recover=all", "-nodefaultlibs"),
    "-fno-gnu-unique",  # Builds of one file with other macros must not share their arrays.
    "-I-",  # A header's model wins even over the header that lies beside the including file.
]


class KernelError(RuntimeError):
    """The kernel did something that is a fault, or undefined, on a GPU."""


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("entry", "anchor", "arguments", "storages")),
        ("argument_count", ctypes.c_int64),
        *((name, ctypes.c_int64 * 3) for name in ("grid", "block")),
        *((name, ctypes.c_int64) for name in ("shared", "shared_limit", "cluster", "resident")),
        *((name, ctypes.c_int64) for name in ("order", "seed", "seconds")),
    )


@dataclass(frozen=True)
class _Settings:
    gpu: arch.Gpu
    order: str
    seed: int
    seconds: int


_active = []


@functools.cache
def mend_triton_interpreter():
    """Triton 3.6 takes loop bounds by int() of a 1-element array, which NumPy 2.4 refuses."""
    from triton.runtime import interpreter  # late, so that TRITON_INTERPRET can be set first

    original = interpreter._patch_lang_tensor

    def patch(tensor, scope):
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    interpreter._patch_lang_tensor = patch


def target_gpu(target):
    """An H100's SMs, with the limits of `target`, which is a value of KERNELCUP_TARGET."""
    record = arch.ARCHS[arch.hold(H100.arch, target).name]
    return arch.Gpu(record, H100.sm_count, record.max_cluster)


@contextlib.contextmanager
def emulated(*, order="forward", seed=0, gpu=None, seconds=300):
    """Within this block, kernels run on the CPU. `seconds` limits each launch's CPU time."""
    gpu = gpu or target_gpu(os.environ.get("KERNELCUP_TARGET", ""))
    mend_triton_interpreter()
    was_strict = torch.are_deterministic_algorithms_enabled()
    was_lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    patches = {"_DEVICE_TYPE": "cpu", "_kernel": Kernel, "_gpu": lambda index: gpu}
    _active.append(_Settings(gpu, order, seed, seconds))
    # For its side effect: torch.empty then fills with NaN.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with (
            mock.patch.multiple(jit, **patches),
            mock.patch.object(tensor_map, "_encode", tensor_map.plain),
        ):
            yield
    finally:
        torch._C._set_deterministic_algorithms(was_strict, warn_only=was_lenient)
        _active.pop()


def _library(stem, texts, arguments, source="", mode=ctypes.RTLD_LOCAL):
    def build():
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "out.so"
            command = ["g++", *_FLAGS, *map(str, arguments), "-o", str(output)]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode:
                raise KernelError(f"{stem} does not compile for the CPU:\n{result.stderr[:6000]}")
            return output.read_bytes()

    code = nvrtc.cached(f"emulated-{stem}", (texts, _FLAGS, arguments, source), ".so", build)
    # The loader knows a library by its path, so the name must not recur with other contents.
    with tempfile.NamedTemporaryFile(suffix=f"{hashlib.sha256(code).hexdigest()}.so") as file:
        file.write(code)
        file.flush()
        return ctypes.PyDLL(file.name, mode)


@functools.cache
def _machine():
    sources = sorted(HERE.glob("*.cpp"))
    texts = [nvrtc.source_texts(source) for source in sources]
    flags = ["-O2", "-fno-semantic-interposition", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
    library = _library("machine", texts, [*flags, *sources], mode=ctypes.RTLD_GLOBAL)
    library.emulate.restype = ctypes.c_char_p
    return library


@functools.cache
def _compiled(path, name, defines, record):
    _machine()
    folders = (HERE / "include", path.parent, nvrtc.INCLUDE)
    builtins = HERE / "builtins.h"
    texts = nvrtc.source_texts(path, folders, beside=False) + nvrtc.source_texts(builtins)
    # Cards share a build unless a file other than arch.cuh names what they differ in.
    used = [pair for pair in record.macros.items() if sum(pair[0] in text for text in texts) > 1]
    macros = [f"-D{macro}={int(value)}" for macro, value in sorted((*defines, *used))]
    source = f'#include "{builtins}"\n#include "{path}"\nEXPORT_KERNEL({name})\n'
    includes = [f"-I{folder}" for folder in (*folders, HERE)]
    arguments = [*_KERNEL_FLAGS, *includes, *macros, "-xc++", "-", "-lm", "-lc", "-lgcc"]
    library = _library(path.stem, texts, arguments, source)
    library.emulated_signature.restype = ctypes.c_char_p
    return library


@functools.cache
def _assemble(path, record, defines):
    jit.machine_code(path, record, dict(defines))


def _address(value):
    return ctypes.cast(value, ctypes.c_void_p).value


class Kernel:
    """Stands in for `jit.Kernel`."""

    def __init__(self, path, name, defines):
        self.path, self.name, self.defines = Path(path).resolve(), name, defines

    def resident_blocks(self, block, *, shared=0, cluster=1):
        threads = math.prod(jit.three_dims(block))
        gpu = _active[-1].gpu
        blocks = gpu.sm_count * min(32, 2048 // threads, gpu.arch.blocks_per_sm(shared))
        return blocks // cluster * cluster if cluster <= gpu.max_cluster else 0

    def launch(self, grid, block, *args, shared=0, cluster=1, cooperative=False, pdl=False):
        settings = _active[-1]
        grid, block = jit.three_dims(grid), jit.three_dims(block)
        resident = self.resident_blocks(block, shared=shared, cluster=cluster)
        for broken, rule in (
            (min(grid) < 1 or max(grid[1:]) > 65535, "no such grid"),
            (not 1 <= math.prod(block) <= 1024, "no such block"),
            (cluster > settings.gpu.max_cluster or grid[0] % cluster, "no such cluster"),
            (shared > settings.gpu.arch.shared_per_block, "too much shared memory"),
            (cooperative and math.prod(grid) > resident, "too many blocks to cooperate"),
        ):
            if broken:
                raise jit.CudaError(f"{self.name}: {rule} ({grid=}, {block=}, {cluster=})")
        self.run(args, grid=grid, block=block, shared=shared, cluster=cluster, resident=resident)

    def run(self, args, grid, block, shared, cluster, resident):
        settings = _active[-1]
        if settings.gpu.arch is not H100.arch:  # The CPU models have every instruction.
            _assemble(self.path, settings.gpu.arch, self.defines)
        library = _compiled(self.path, self.name, self.defines, settings.gpu.arch)
        slots, storages = self._pack(args, library.emulated_signature().decode())
        request = _Launch(
            *map(_address, (library.emulated_entry, library.emulated_anchor, slots, storages)),
            *(len(args), grid, block, shared, settings.gpu.arch.shared_per_block),
            *(cluster, resident),
            *(ORDERS.index(settings.order), settings.seed, settings.seconds),
        )
        if fault := _machine().emulate(ctypes.byref(request)):
            raise KernelError(f"{self.name}: {fault.decode()}")

    def _pack(self, args, signature):
        slots, storages = (ctypes.c_uint64 * len(args))(), (ctypes.c_int64 * (2 * len(args)))()
        kinds = ""
        for i, value in enumerate(args):
            code = jit.argument_code(type(value))
            if isinstance(value, torch.Tensor):
                storage = value.untyped_storage()
                storages[2 * i : 2 * i + 2] = storage.data_ptr(), storage.nbytes()
                slots[i] = value.data_ptr()
            elif isinstance(value, bytes):
                slots[i] = _address(value)
            elif value is not None:
                struct.pack_into(code, slots, 8 * i, value)
            kinds += "P" if value is None or isinstance(value, torch.Tensor) else code[-1].lower()
        if kinds != signature:
            raise TypeError(f"{self.name} takes arguments {signature}, not {kinds}")
        return slots, storages

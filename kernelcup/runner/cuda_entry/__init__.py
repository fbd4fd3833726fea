"""Runs a .cu entry: builds it with nvcc, and calls its one C function. kernelcup.h is its side."""

import ctypes
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from kernelcup import toolkit
from kernelcup.runner.cuda_entry.last_build import LastBuild

_HERE = Path(__file__).parent
_FLAGS_LINE = re.compile(r"(?im)^//[ \t]*!KERNELCUP[ \t]+nvcc[ \t]+(.+)")
_MAX_DIMS = 8
_TENSOR, _INTEGER, _REAL = range(3)
_int64 = ctypes.c_int64


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_void_p),
        ("ndim", _int64),
        ("shape", _int64 * _MAX_DIMS),
        ("strides", _int64 * _MAX_DIMS),
        ("dtype", ctypes.c_char * 32),
        ("handle", _int64),
    )


class _Input(ctypes.Structure):
    _fields_ = (
        ("kind", _int64),
        ("tensor", _Tensor),
        ("integer", _int64),
        ("real", ctypes.c_double),
    )


_Allocate = ctypes.CFUNCTYPE(
    ctypes.c_bool, ctypes.c_char_p, ctypes.POINTER(_int64), _int64, ctypes.POINTER(_Tensor)
)
_Output = ctypes.CFUNCTYPE(None, _int64)


class _Call(ctypes.Structure):
    _fields_ = (
        ("stream", ctypes.c_void_p),
        ("input_count", _int64),
        ("inputs", ctypes.POINTER(_Input)),
        ("allocate", _Allocate),
        ("output", _Output),
    )


def flattened(value: Any) -> Iterator[Any]:
    """The tensors, numbers and Nones of an input or an output, as a .cu entry counts them."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from flattened(item)
    elif value is None or isinstance(value, torch.Tensor | int | float):
        yield value
    else:
        raise TypeError(f"a .cu entry takes tensors and numbers, not a {type(value).__name__}")


def load(path: Path) -> Callable[[Any], Any]:
    on_gpu = torch.cuda.is_available()
    source = path.read_text(encoding="utf-8-sig")
    enter = _build(source, str(path), str(path.parent), on_gpu).kernelcup_enter
    if not on_gpu and "<<<" in source:  # Its launches would fail without a word.
        raise RuntimeError(f"{path} compiles, but its kernels need a GPU")
    enter.argtypes, enter.restype = (ctypes.POINTER(_Call), ctypes.c_bool), ctypes.c_char_p
    return _Entry(enter, on_gpu)


def _build(source: str, name: str, folder: str, on_gpu: bool) -> ctypes.CDLL:
    if not (nvcc := toolkit.find("nvcc")):
        raise RuntimeError("a .cu entry needs nvcc, from the CUDA toolkit, on PATH or in CUDA_HOME")
    major, minor = torch.cuda.get_device_capability() if on_gpu else _capability_to_come()
    arch = f"{major}{minor}{'a' if major >= 9 else ''}"  # With the card's own instructions.
    with tempfile.TemporaryDirectory() as scratch:
        unit, library = Path(scratch, "entry.cu"), Path(scratch, "entry.so")
        named = f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{source}"
        unit.write_text(f'{named}\n#include "{_HERE / "enter.cuh"}"\n', encoding="utf-8")
        command = [nvcc, "-shared", "-Xcompiler", "-fPIC", "-O3", "-std=c++17", "-lineinfo"]
        command += [f"-gencode=arch=compute_{arch},code=sm_{arch}", "-I", folder, "-I", str(_HERE)]
        command += [str(unit), "-o", str(library)]
        command += [flag for line in _FLAGS_LINE.findall(source) for flag in shlex.split(line)]
        last = LastBuild((source, nvcc, arch), folder)
        if not last.restore(library):
            command += ["-MD", "-MF", str(rule := Path(scratch, "entry.d"))]
            built = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if built.returncode:
                raise RuntimeError(f"nvcc failed:\n{built.stdout}{built.stderr}")
            print(built.stdout + built.stderr, end="")
            last.replace(library, rule)
        try:
            return ctypes.CDLL(str(library))
        except OSError as error:
            wanted = (
                'define `extern "C" void custom_kernel(kernelcup::Call&)`, and link all it uses'
            )
            raise RuntimeError(f"{name} must {wanted} ({error})") from None


def _capability_to_come() -> tuple[int, int]:
    """`suite` compiles ahead where there is no GPU, and names it as torch would have it."""
    named = re.match(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    return (int(named[1]), int(named[2])) if named else (9, 0)


class _Entry:
    def __init__(self, enter: Any, on_gpu: bool) -> None:
        self._enter, self._on_gpu = enter, on_gpu
        self._tensors: list[torch.Tensor | None] = []  # By handle, and so alive during a call.
        self._outputs: list[int] = []
        self._failure: Exception | None = None
        self._callbacks = _Allocate(self._allocate), _Output(self._outputs.append)

    def __call__(self, data: Any) -> Any:
        try:
            values = [self._input(value) for value in flattened(data)]
            stream = torch.cuda.current_stream().cuda_stream if self._on_gpu else None
            call = _Call(stream, len(values), (_Input * len(values))(*values), *self._callbacks)
            if (message := self._enter(call, self._on_gpu)) is not None:
                raise self._failure or RuntimeError(message.decode(errors="replace"))
            if not self._outputs:
                raise RuntimeError("custom_kernel returned nothing: it must use call.output()")
            outputs = tuple(self._tensors[handle] for handle in self._outputs)
            return outputs if len(outputs) > 1 else outputs[0]
        finally:
            self._tensors.clear()
            self._outputs.clear()
            self._failure = None

    def _input(self, value: Any) -> _Input:
        if isinstance(value, int):
            return _Input(_INTEGER, integer=value)
        if isinstance(value, float):
            return _Input(_REAL, real=value)
        return _Input(_TENSOR, self._described(value))

    def _described(self, tensor: torch.Tensor | None) -> _Tensor:
        handle = len(self._tensors)
        self._tensors.append(tensor)
        if tensor is None:
            return _Tensor(handle=handle)
        if tensor.ndim > _MAX_DIMS:
            raise ValueError(f"a .cu entry's tensors have at most {_MAX_DIMS} dimensions")
        dtype = str(tensor.dtype).removeprefix("torch.").encode()
        shape = tuple(tensor.shape)
        return _Tensor(tensor.data_ptr(), len(shape), shape, tensor.stride(), dtype, handle)

    def _allocate(self, dtype: bytes, shape: Any, ndim: int, made: Any) -> bool:
        try:
            kind, device = getattr(torch, dtype.decode()), "cuda" if self._on_gpu else "cpu"
            made[0] = self._described(torch.empty(shape[:ndim], dtype=kind, device=device))
        except Exception as error:  # It cannot pass through C, which throws one of its own.
            self._failure = error
            return False
        return True

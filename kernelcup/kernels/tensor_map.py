"""TMA descriptors, which a kernel takes by value as `const __grid_constant__ TensorMap`."""

import ctypes
import functools
import struct

import torch
from cuda.bindings import driver
from torch import Tensor

from kernelcup.kernels import jit

_MAP_BYTES = 128
_ITEM_BYTES = 2


def describe(tensor: Tensor, box: tuple[int, ...]) -> bytes:
    """A map for moving boxes of this shape between a tensor of 16-bit values and shared memory.

    The last axis is contiguous, and its 64 values in a box are swizzled as wgmma reads them.
    """
    encode = _encode if jit.current_gpu().arch.tma else plain
    return encode(tensor.data_ptr(), tensor.shape, tensor.stride(), box)


def describe_matrix(address: int, rows: int, columns: int, box_rows: int) -> bytes:
    """As `describe`, for a dense matrix of 16-bit words that no tensor need be viewed as."""
    return _encode(address, (1, rows, columns), (rows * columns, columns, 1), (1, box_rows, 64))


def plain(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], box: tuple[int, ...]
) -> bytes:
    """The map of three axes that tma_by_warp.cuh reads."""
    return struct.pack("10q48x", address, *shape, *strides, *box)


@functools.lru_cache(maxsize=1024)
def _encode(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], box: tuple[int, ...]
) -> bytes:
    description = (
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
        len(shape),
        address,
        [driver.cuuint64_t(size) for size in reversed(shape)],
        [driver.cuuint64_t(stride * _ITEM_BYTES) for stride in reversed(strides[:-1])],
        [driver.cuuint32_t(size) for size in reversed(box)],
        [driver.cuuint32_t(1)] * len(shape),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    status, encoded = driver.cuTensorMapEncodeTiled(*description)
    if status == driver.CUresult.CUDA_ERROR_INVALID_CONTEXT:
        torch.cuda.current_stream().query()  # gives a context to a thread that has none yet
        status, encoded = driver.cuTensorMapEncodeTiled(*description)
    if status:
        raise jit.CudaError(f"no tensor map for shape {shape}, strides {strides}: {status.name}")
    return ctypes.string_at(encoded.getPtr(), _MAP_BYTES)

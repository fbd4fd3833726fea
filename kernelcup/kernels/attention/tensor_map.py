"""TMA descriptors for [batch, row, head, column] tensors of 16-bit values."""

import ctypes
import functools

import torch
from cuda.bindings import driver
from torch import Tensor

from kernelcup.kernels import jit

PANEL_COLUMNS = 64  # 128 bytes, the widest row that TMA swizzles
_ITEM_BYTES = 2
_MAP_BYTES = 128


def can_describe(tensor: Tensor) -> bool:
    """TMA needs 16-byte alignment throughout, and cannot broadcast."""
    batch, row, head, column = tensor.stride()
    aligned = (tensor.data_ptr() | (batch | row | head) * _ITEM_BYTES) % 16 == 0
    return aligned and column == 1 and min(batch, row, head) > 0


def describe(tensor: Tensor, rows: int) -> bytes:
    """A map for loading `rows` rows of one panel of one head."""
    return _encode(tensor.data_ptr(), tensor.shape, tensor.stride(), rows)


@functools.lru_cache(maxsize=1024)
def _encode(address: int, shape: tuple[int, ...], strides: tuple[int, ...], rows: int) -> bytes:
    batch, row, head, column = range(4)
    description = (
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4,
        address,
        [driver.cuuint64_t(shape[axis]) for axis in (column, head, row, batch)],
        [driver.cuuint64_t(strides[axis] * _ITEM_BYTES) for axis in (head, row, batch)],
        [driver.cuuint32_t(size) for size in (PANEL_COLUMNS, 1, rows, 1)],
        [driver.cuuint32_t(1)] * 4,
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

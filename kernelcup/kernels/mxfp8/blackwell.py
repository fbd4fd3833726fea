"""The block-scaled GEMMs of Blackwell's libraries.

Written from the documentation of torch and of cuDNN's front end, and never run on hardware.
"""

import functools
import importlib
import importlib.util
from typing import Any

import torch

from kernelcup.kernels.mxfp8.format import ceil_div
from kernelcup.kernels.mxfp8.product import Operands, Product, output_allocator

_CUDNN_WITH_BLOCK_SCALES = 90700


def cublaslt_refusal(product: Product) -> str | None:
    return f"needs N to be a multiple of 16, not {product.n}" if product.n % 16 else None


def multiply_with_cublaslt(product: Product, operands: Operands) -> torch.Tensor:
    a_scale, b_scale = (scale.view(torch.float8_e8m0fnu) for scale in operands[2:])
    return torch._scaled_mm(operands.a, operands.b, a_scale, b_scale, out_dtype=product.out_dtype)


def cudnn_refusal(product: Product) -> str | None:
    if importlib.util.find_spec("cudnn") is None:
        return "needs the package nvidia-cudnn-frontend"
    cudnn = importlib.import_module("cudnn")
    if (version := cudnn.backend_version()) < _CUDNN_WITH_BLOCK_SCALES:
        return f"needs cuDNN {_CUDNN_WITH_BLOCK_SCALES} or later, not {version}"
    # Which shapes have an engine changes between versions, so cuDNN itself is asked.
    try:
        _cudnn_graph(product)
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
        return f"has no engine for this shape: {error}"
    return None


@functools.cache
def _cudnn_handle(device: torch.device) -> Any:
    with torch.cuda.device(device):
        return importlib.import_module("cudnn").create_handle()


@functools.lru_cache(maxsize=256)
def _cudnn_graph(product: Product) -> tuple[Any, list[Any]]:
    """The built graph, and its tensors: the operands in their usual order, then the output."""
    cudnn = importlib.import_module("cudnn")
    types = cudnn.data_type
    m, n, k = product[:3]
    rows, columns, blocks = ceil_div(m, 128) * 128, ceil_div(n, 128) * 128, ceil_div(k, 128) * 4
    graph = cudnn.pygraph(
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        handle=_cudnn_handle(product.device),
    )
    values = functools.partial(graph.tensor, data_type=types.FP8_E4M3)
    scales = functools.partial(
        graph.tensor, data_type=types.FP8_E8M0, reordering_type=cudnn.tensor_reordering.F8_128x4
    )
    a = values(dim=[1, m, k], stride=[m * k, k, 1])
    b = values(dim=[1, k, n], stride=[n * k, 1, k])
    a_scale = scales(dim=[1, rows, blocks], stride=[rows * blocks, blocks, 1])
    b_scale = scales(dim=[1, blocks, columns], stride=[columns * blocks, 1, blocks])
    out = graph.matmul(
        graph.block_scale_dequantize(a, a_scale, block_size=[1, 32]),
        graph.block_scale_dequantize(b, b_scale, block_size=[32, 1]),
    )
    half = product.out_dtype == torch.float16
    out.set_output(True).set_data_type(types.HALF if half else types.BFLOAT16)
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return graph, [a, b, a_scale, b_scale, out]


def multiply_with_cudnn(product: Product, operands: Operands) -> torch.Tensor:
    graph, tensors = _cudnn_graph(product)
    handle, out = _cudnn_handle(product.device), output_allocator(product)()
    workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=product.device)
    importlib.import_module("cudnn").set_stream(handle, torch.cuda.current_stream().cuda_stream)
    graph.execute(dict(zip(tensors, (*operands, out), strict=True)), workspace, handle=handle)
    return out

"""The block-scaled GEMMs of Blackwell's libraries.

Written from the documentation of torch and of cuDNN's front end, and never run on hardware. So
each must pass a check of itself on a card before it is offered there.
"""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from kernelcup.kernels.mxfp8.dense import multiply_with_torch
from kernelcup.kernels.mxfp8.descriptor import Call, GemmDesc, output_allocator
from kernelcup.kernels.mxfp8.format import ceil_div, quantize

_CUDNN_WITH_BLOCK_SCALES = 90700


@functools.cache
def self_check(
    multiply: Callable[[GemmDesc, Call], torch.Tensor], out_dtype: torch.dtype, device: torch.device
) -> str | None:
    """Why the back end fails one product with ragged tiles and a scale for each block, or None."""
    desc = GemmDesc(136, 144, 160, out_dtype, device, None)
    generator = torch.Generator().manual_seed(0)

    def operand(rows: int) -> list[torch.Tensor]:
        blocks = torch.empty(rows, desc.k // 32, 32, dtype=torch.float32, device="cpu")
        exponents = torch.empty_like(blocks[..., :1]).uniform_(-3, 3, generator=generator)
        values = blocks.normal_(generator=generator) * exponents.exp2()
        return [x.to(device) for x in quantize(values.flatten(1))]

    (a, a_scale), (b, b_scale) = operand(desc.m), operand(desc.n)
    call = Call(a, b.t(), a_scale, b_scale, out_dtype)
    try:
        out = multiply(desc, call).float()
    except Exception as error:  # torch and cuDNN each have their own.
        return f"failed its check on this card: {error}"
    expected = multiply_with_torch(desc, call).float()
    error_size = float((out - expected).norm() / expected.norm())
    return None if error_size < 2**-8 else f"failed its check on this card: off by {error_size:.1%}"


def cublaslt_refusal(desc: GemmDesc) -> str | None:
    if desc.n % 16:
        return f"needs N to be a multiple of 16, not {desc.n}"
    return self_check(multiply_with_cublaslt, desc.out_dtype, desc.device)


def multiply_with_cublaslt(desc: GemmDesc, call: Call) -> torch.Tensor:
    a_scale, b_scale = (scale.view(torch.float8_e8m0fnu) for scale in call[2:4])
    return torch._scaled_mm(call.a, call.b, a_scale, b_scale, out_dtype=desc.out_dtype)


def cudnn_refusal(desc: GemmDesc) -> str | None:
    if importlib.util.find_spec("cudnn") is None:
        return "needs the package nvidia-cudnn-frontend"
    cudnn = importlib.import_module("cudnn")
    if (version := cudnn.backend_version()) < _CUDNN_WITH_BLOCK_SCALES:
        return f"needs cuDNN {_CUDNN_WITH_BLOCK_SCALES} or later, not {version}"
    # Which shapes have an engine changes between versions, so cuDNN itself is asked.
    try:
        _cudnn_graph(desc)
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
        return f"has no engine for this shape: {error}"
    return self_check(multiply_with_cudnn, desc.out_dtype, desc.device)


@functools.cache
def _cudnn_handle(device: torch.device) -> Any:
    with torch.cuda.device(device):
        return importlib.import_module("cudnn").create_handle()


@functools.lru_cache(maxsize=256)
def _cudnn_graph(desc: GemmDesc) -> tuple[Any, list[Any]]:
    """The built graph, and its tensors: the operands in their usual order, then the output."""
    cudnn = importlib.import_module("cudnn")
    types = cudnn.data_type
    m, n, k = desc[:3]
    rows, columns, blocks = ceil_div(m, 128) * 128, ceil_div(n, 128) * 128, ceil_div(k, 128) * 4
    graph = cudnn.pygraph(
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        handle=_cudnn_handle(desc.device),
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
    half = desc.out_dtype == torch.float16
    out.set_output(True).set_data_type(types.HALF if half else types.BFLOAT16)
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return graph, [a, b, a_scale, b_scale, out]


def multiply_with_cudnn(desc: GemmDesc, call: Call) -> torch.Tensor:
    graph, tensors = _cudnn_graph(desc)
    handle, out = _cudnn_handle(desc.device), output_allocator(desc)()
    workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=desc.device)
    importlib.import_module("cudnn").set_stream(handle, torch.cuda.current_stream().cuda_stream)
    graph.execute(dict(zip(tensors, (*call[:4], out), strict=True)), workspace, handle=handle)
    return out

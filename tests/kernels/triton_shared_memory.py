"""Compiles sdpa's largest Triton kernels for a real architecture, and prints their shared memory.

A script, since the tests' own process has Triton's interpreter in place of its compiler.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from kernelcup.kernels import arch, triton_launch
from kernelcup.kernels.attention import keep_rows, mask_bias, routing, single_query
from kernelcup.kernels.attention.call import Call

# The widest head of each config: dtype, head size, length.
SHAPES = [
    (torch.bfloat16, 128, 128),
    (torch.bfloat16, 256, 128),
    (torch.float32, 64, 128),
    (torch.float32, 256, 128),
    (torch.float32, 32, 32),
]
record = arch.ARCHS[sys.argv[1]]
gpu = arch.Gpu(record, 100, record.max_cluster)


def compile_only(kernel, grid, *args, **options):
    print(kernel.warmup(*args, grid=grid, **options).metadata.shared)


triton_launch.run = compile_only
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", record.number, 32),
    )
)
for dtype, dim, length in SHAPES:
    q = torch.zeros(1, length, 16, dim, dtype=dtype)
    call = Call(q, q, q, torch.ones(1, length, length, dtype=torch.bool))
    route = routing.choose(call, gpu)
    route.prepare(call, gpu, route.config)(call)

# Those of the calls that want gradients.
q = torch.zeros(16, 128, 16, 256, dtype=torch.bfloat16)
sees = mask_bias.mask_bias(q, torch.ones(16, 128, 128, dtype=torch.bool), None, gpu)[2]
keep_rows.keep_rows(q, sees, gpu)
one = q[:, :1]
single_query.prepare_backward(Call(one, q, q), gpu)(one, one, q, q, one, torch.zeros(16, 16))

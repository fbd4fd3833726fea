"""The kernel headers, on a GPU where there is one and else their models on the emulator."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from kernelcup.kernels import jit


def probe(name):
    return jit.load(Path(__file__).with_name("probe.cu"), name)


@pytest.fixture
def randn(kernel_device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(kernel_device)


def test_tensor_core_products(randn):
    a, b = (4 * randn(16, 16)).round(), (2 * randn(8, 16)).round()
    out = a.new_empty(5, 16, 8)
    probe("products").launch(1, 32, a, b, out)
    full, short, shortest = (a[:, :k] @ b[:, :k].T for k in (16, 8, 4))
    assert torch.equal(out, torch.stack([full + 1, short, full, short, shortest]))


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_tensor_cores_truncate_their_sum(kernel_device, sign):
    out = torch.empty(1, device=kernel_device)
    probe("accumulate").launch(1, 32, sign, sign * 1.75 * 2**-23, out)
    assert out.item() == sign * (1 + 2**-23)


def test_matrix_loads_stores_and_transposes(randn):
    source = randn(4, 8, 8).half()
    out = source.new_empty(7, 5, 8, 8)
    probe("matrices").launch(1, 32, source, out)
    m = source[[0, 0, 1, 0, 1, 2, 3]]
    assert torch.equal(out, torch.stack([m, m.mT, m, m.mT, m.mT], dim=1))


def test_arithmetic(randn):
    values = randn(3, 32)
    out = values.new_empty(11, 32)
    probe("arithmetic").launch(1, 32, values, out)
    x, y, z = values.half().double()
    halves = torch.stack([x * y + z, y * z, x]).half()
    assert torch.equal(out[:3], halves.float())
    assert torch.equal(out[3], values[1].bfloat16().float())
    x = values[0]
    assert_close(out[4:8], torch.stack([1 / x, x.abs().rsqrt(), x.abs().sqrt(), x.exp2()]))
    assert_close(out[8], x.sum().expand(32))
    assert torch.equal(out[9], x.view(4, 8).amax(1).repeat_interleave(8))
    assert torch.equal(out[10], x.view(8, 4).amin(1).repeat_interleave(4))


def test_lane_exchanges(randn):
    values = (3 * randn(32)).int()
    out = values.new_empty(8, 32)
    probe("lanes").launch(1, 32, values, out)
    x = values.tolist()
    for lane, results in enumerate(out.T.tolist()):
        results[3:5] = [bits % 2**32 for bits in results[3:5]]
        assert results == [
            x[lane // 8 * 8 + 3],
            x[lane - 2 if lane % 16 >= 2 else lane],
            x[lane + 5 if lane < 27 else lane],
            sum(1 << i for i in range(32) if x[i] > 0),
            sum(1 << i for i in range(32) if x[i] == x[lane]),
            min(x),
            sum(x[:16] if lane < 16 else x[16:]),
            sum(value > 0 for value in x),
        ]


every_order = pytest.mark.parametrize(
    "kernel_device", [{}, {"order": "reverse"}, {"order": "random"}], indirect=True
)


@every_order
def test_asynchronous_copies(randn):
    source = randn(128, 4)
    out = torch.empty_like(source)
    probe("copies").launch(1, 64, source, out, shared=200_000, pdl=True)
    source[63] = 0
    assert torch.equal(out, source.flip(0))


@every_order
@pytest.mark.parametrize("cluster", [2, 16])
def test_blocks_of_a_cluster_reach_each_other(randn, cluster):
    source = randn(3, cluster, 1, 128)
    out = source.new_empty(3, cluster, 4, 128)
    assert probe("ring").resident_blocks(32, shared=512, cluster=cluster) >= cluster
    probe("ring").launch(3 * cluster, 32, source, out, shared=512, cluster=cluster)
    assert torch.equal(out, source.roll(1, dims=1).expand_as(out))


@every_order
def test_blocks_of_a_cooperative_grid_reach_each_other(kernel_device):
    blocks = jit.current_gpu().sm_count
    mail, counters, out = (
        torch.zeros(size, dtype=torch.int32, device=kernel_device)
        for size in (12 * blocks, 4, blocks)
    )
    total = torch.zeros(1, device=kernel_device)
    assert probe("neighbours").resident_blocks(32) >= blocks
    probe("neighbours").launch(blocks, 32, mail, counters, total, out, cooperative=True)
    assert out.tolist() == [4 * ((b + 1) % blocks + 1) + 2000 * blocks for b in range(blocks)]
    assert counters.tolist() == [blocks, 2 * blocks, 0, blocks]
    assert total.item() == blocks / 2


def test_every_kind_of_argument_arrives(kernel_device):
    out = torch.empty(6, dtype=torch.float64, device=kernel_device)
    scalars = (-3, np.int64(-(2**40)), 0.25, np.float64(0.1), np.uint32(2**32 - 1))
    probe("arguments").launch(1, 1, out, *scalars, None)
    assert out.tolist() == [*scalars, 1]


@pytest.mark.parametrize("rest", [(), (1, 2, 0.5, 0.5, 3, None), ("text",)])
def test_arguments_that_do_not_fit_are_refused(kernel_device, rest):
    with pytest.raises(TypeError, match="argument"):
        probe("arguments").launch(1, 1, torch.empty(12, device=kernel_device), *rest)


def test_an_impossible_launch_names_the_kernel(kernel_device):
    with pytest.raises(jit.CudaError, match="accumulate"):
        probe("accumulate").launch(1, 2048, 0.0, 0.0, torch.empty(1, device=kernel_device))


@pytest.mark.gpu
def test_a_launch_can_be_captured_in_a_graph():
    out = torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        probe("accumulate").launch(1, 32, 1.0, 2.0, out)
    assert out.item() == 0
    graph.replay()
    assert out.item() == 3


@pytest.mark.gpu
def test_a_fresh_thread_can_launch():
    out = torch.zeros(1, device="cuda")
    probe("accumulate").launch(1, 32, 0.0, 0.0, out)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(probe("accumulate").launch, 1, 32, 1.0, 2.0, out).result()
    assert out.item() == 3


@pytest.mark.gpu
def test_the_record_describes_the_card():
    gpu, card = jit.current_gpu(), torch.cuda.get_device_properties(0)
    assert gpu.sm_count == card.multi_processor_count
    assert gpu.arch.shared_per_block == card.shared_memory_per_block_optin
    shared = gpu.arch.shared_per_block // 2 + 1024
    assert probe("ring").resident_blocks(32, shared=shared, cluster=gpu.max_cluster)


@pytest.mark.gpu
def test_a_green_context_launches_what_it_says_that_it_holds(green_context):
    gpu = jit.current_gpu()
    assert gpu.sm_count == 64
    shared, cluster = gpu.arch.shared_per_block // 2 + 1024, gpu.max_cluster
    assert cluster <= probe("ring").resident_blocks(32, shared=shared, cluster=cluster) <= 64
    source = torch.randn(3, cluster, 1, 128, device="cuda")
    out = source.new_empty(3, cluster, 4, 128)
    probe("ring").launch(3 * cluster, 32, source, out, shared=shared, cluster=cluster)
    assert torch.equal(out, source.roll(1, dims=1).expand_as(out))
    assert jit.current_gpu() == gpu  # Loading a kernel has left the context current.

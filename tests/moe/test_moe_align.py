import pytest
import torch

from kernelcup.kernels import arch, moe_align
from kernelcup.kernels.moe import routing
from tests.problem_files import ProblemFiles, case_id

PROBLEM = ProblemFiles("moe_align")
generate = PROBLEM.reference.generate_input
IDS = torch.zeros(4, 2, dtype=torch.int32)


@pytest.mark.parametrize("case", PROBLEM.task["tests"][:-1], ids=case_id)
def test_the_kernels_pass_the_problems_tests(kernel_device, case):
    data = generate(**case)
    PROBLEM.assert_right(data, moe_align(*data))


@pytest.mark.parametrize("max_cluster", [1, 8, 12, 16])
def test_a_single_launch_is_chosen_only_where_it_holds_every_id(max_cluster):
    gpu = arch.Gpu(arch.SM90, 64, max_cluster)
    for n in {2**power + offset for power in range(30) for offset in (-1, 0, 1)}:
        config = routing.choose_config(n, 256, gpu)
        assert config.blocks >= 1
        if config.launches == 1:
            assert n <= config.blocks * config.threads * config.items
            assert config.blocks <= max_cluster
        else:
            assert config.blocks * 256 <= n


def test_the_most_experts_fit(kernel_device):
    for tokens in (10, 3000, 40000):
        ids = torch.arange(2 * tokens, dtype=torch.int32, device=kernel_device).view(-1, 2)
        data = (ids % routing.MAX_EXPERTS, routing.MAX_EXPERTS, 3)
        PROBLEM.assert_right(data, moe_align(*data))


def test_a_strided_view_is_read_in_its_logical_order(kernel_device):
    ids, experts, block_size = generate(40, 16, 6, 4, seed=1)
    data = (ids.t()[1:, ::3], experts, block_size)
    PROBLEM.assert_right(data, moe_align(*data))


@pytest.mark.parametrize("with_kernels", [False, True])
def test_no_tokens_give_only_padding(request, with_kernels):
    device = request.getfixturevalue("kernel_device") if with_kernels else "cpu"
    assert [x.tolist() for x in moe_align(IDS[:0].to(device), 2, 3)] == [[0] * 4, [-1] * 2, [0]]
    assert [x.tolist() for x in moe_align(IDS[:0].to(device), 2, 1)] == [[], [], [0]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((IDS.long(), 4, 4), TypeError, "torch.int32 tensor, not torch.int64"),
        (([[0]], 4, 4), TypeError, "torch.int32 tensor, not list"),
        ((IDS[0], 4, 4), ValueError, r"shape \[tokens, k\], not \[2\]"),
        ((IDS, 4.0, 4), TypeError, "must be int, not 4.0"),
        ((IDS, 0, 4), ValueError, "from 1 to 4096, not 0"),
        ((IDS, 4097, 4), ValueError, "from 1 to 4096, not 4097"),
        ((IDS, 4, 0), ValueError, "at least 1, not 0"),
        ((IDS, 4, 2**29), ValueError, "below 2³¹"),
        ((IDS[:1].expand(2**30, 2), 4, 4), ValueError, "below 2³¹"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        moe_align(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [16, 4096, 65536])
def test_a_captured_graph_follows_new_ids(tokens):
    data = generate(tokens, 256, 8, 16, seed=0)
    moe_align(*data)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = moe_align(*data)
    for case in PROBLEM.reference.CASES:
        data[0].copy_(generate(tokens, 256, 8, 16, seed=1, case=case)[0])
        graph.replay()
        PROBLEM.assert_right(data, output)


@pytest.mark.gpu
@pytest.mark.parametrize("case", PROBLEM.task["benchmarks"], ids=case_id)
def test_scratch_is_no_larger_than_the_ids(case):
    data = generate(**case)
    torch.cuda.reset_peak_memory_stats()
    output = moe_align(*data)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= data[0].nbytes
    PROBLEM.assert_right(data, output)


def test_it_compiles_into_one_graph_for_any_number_of_tokens():
    compiled = torch.compile(moe_align, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (40, 55):
            data = generate(tokens, 16, 6, 4, seed=1)
            PROBLEM.assert_right(data, compiled(*data))

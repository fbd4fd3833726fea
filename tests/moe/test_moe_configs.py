"""Apart from the tests for a GPU, so that those run on a box that has no hypothesis."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelcup.kernels import jit
from kernelcup.kernels.moe import routing
from tests.problem_files import ProblemFiles

PROBLEM = ProblemFiles("moe_align")
generate = PROBLEM.reference.generate_input
CONFIGS = {
    "block": routing.Config(blocks=1, threads=256, items=4, launches=1),
    "cluster": routing.Config(blocks=4, threads=64, items=4, clusters=2),
    "table": routing.Config(blocks=3, threads=64, items=2, launches=2),
}


@pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    tokens=st.integers(1, 1024),
    experts=st.integers(1, 300),
    block_size=st.integers(1, 70),
    case=st.sampled_from(PROBLEM.reference.CASES),
)
def test_every_config_is_right_on_any_routing(
    kernel_device, config, tokens, experts, block_size, case
):
    if config.clusters > 1 and jit.current_gpu().max_cluster < config.blocks:
        pytest.skip("needs clusters")
    data = generate(tokens, experts, 1, block_size, seed=tokens, case=case)
    call = routing.Call(*data)
    PROBLEM.assert_right(data, routing.prepare(call, jit.current_gpu(), config)(call))

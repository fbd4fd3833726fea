"""Apart from the tests for a GPU, so that those run on a box that has no hypothesis."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelcup.kernels import jit
from kernelcup.kernels.moe import align
from tests.problem_files import ProblemFiles

PROBLEM = ProblemFiles("moe_align")
generate = PROBLEM.reference.generate_input
PLANS = {
    "block": align.Plan(blocks=1, threads=256, items=4, launches=1),
    "cluster": align.Plan(blocks=4, threads=64, items=4, clusters=2),
    "table": align.Plan(blocks=3, threads=64, items=2, launches=2),
}


@pytest.mark.parametrize("kernel_device", [{"order": "random"}], indirect=True)
@pytest.mark.parametrize("plan", PLANS.values(), ids=PLANS)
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
def test_every_plan_is_right_on_any_routing(kernel_device, plan, tokens, experts, block_size, case):
    data = generate(tokens, experts, 1, block_size, seed=tokens, case=case)
    launch = align.prepare(tokens, experts, block_size, jit.device_limits(), plan)
    PROBLEM.assert_right(data, launch(data[0]))

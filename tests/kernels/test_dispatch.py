from typing import NamedTuple

import pytest
import torch

from kernelcup.kernels import arch
from kernelcup.kernels.dispatch import Dispatcher, Route
from tests.emulator import emulated


class Call(NamedTuple):
    x: torch.Tensor
    shift: int = 0


@pytest.fixture
def chosen():
    return []


@pytest.fixture
def scale(chosen):
    def prepare(call, gpu, factor):
        return lambda call: call.x * factor + call.shift

    def choose(call, gpu):
        chosen.append(gpu)
        return Route("multiply", prepare, 2)

    return Dispatcher("scale", choose)


def test_a_route_is_chosen_once_for_each_description(scale, chosen):
    x = torch.arange(8.0)
    calls = [Call(x[:4]), Call(x[:4], 1), Call(x[1:5]), Call(x[::2]), Call(x[:4].double())]
    for call in [*calls, *calls, Call(x[4:])]:
        assert torch.equal(scale(call), 2 * call.x + call.shift)
    assert chosen == [None] * len(calls)


def test_part_of_a_card_gets_its_own_route(scale, chosen):
    gpus = [arch.Gpu(arch.SM90, 132, 16), arch.Gpu(arch.SM90, 64, 8)]
    for gpu in gpus * 2:
        with emulated(gpu=gpu):
            scale(Call(torch.ones(1)))
    assert chosen == gpus


def test_a_config_is_replaced_for_one_call_alone(scale):
    call = Call(torch.ones(1))
    assert [scale(call, lambda default: default + 1).item(), scale(call).item()] == [3, 2]


def test_routes_are_printed_on_request(scale, monkeypatch, capsys):
    scale(Call(torch.ones(2)))
    monkeypatch.setenv("KERNELCUP_LOG", "routes")
    scale(Call(torch.ones(3), 5))
    assert capsys.readouterr().err == "kernelcup: scale(float32[3], 5) on cpu: multiply, 2\n"


@pytest.mark.parametrize(
    ("capability", "target", "kilobytes", "max_cluster"),
    [
        ((8, 0), "sm_80", 163, 1),
        ((8, 9), "sm_89", 99, 1),
        ((9, 0), "sm_90a", 227, 16),
        ((10, 3), "sm_103a", 227, 16),
        ((12, 1), "sm_121a", 99, 8),
    ],
)
def test_a_card_gets_its_record(capability, target, kilobytes, max_cluster):
    record = arch.for_capability(*capability)
    assert (record.target, record.max_cluster) == (target, max_cluster)
    assert record.shared_per_block == 1024 * kilobytes

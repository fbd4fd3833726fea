from pathlib import Path

import pytest
import torch

from kernelcup.kernels import jit
from tests.emulator import KernelError, emulated


def run(fault, **options):
    data = torch.zeros(64)
    with emulated(**options):
        kernel = jit.load(Path(__file__).with_name("faults.cu"), "faulty")
        kernel.launch(1, 64, fault, data, shared=256)
    return data


@pytest.mark.parametrize(
    ("fault", "message"),
    list(
        enumerate(
            [
                "deadlock.* 64 threads wait at a block barrier",
                "deadlock.* 64 spin",
                r"misaligned access at .*faults\.cu:13",
                r"index 64 at .*faults\.cu:14, in thread \(63, 0, 0\)",
                "byte 256 of dynamic shared memory",
                "byte 256 of a tensor",
                "just outside a tensor",
                "mbarrier .* not initialised",
                "still running after 1 s",
            ]
        )
    ),
)
def test_a_fault_is_named(fault, message):
    with pytest.raises(KernelError, match=message):
        run(fault, seconds=1)


def test_shared_memory_starts_as_nan():
    assert run(9).isnan().all()


def test_a_copy_is_nan_until_it_is_awaited():
    assert run(10)[::4].isnan().all()


def test_a_missing_barrier_shows_in_another_order():
    assert run(11).eq(1).all()
    assert run(11, order="reverse")[32:].isnan().all()


def test_a_read_after_an_arrival_shows_in_another_order():
    assert run(12)[32:].eq(1).all()
    assert run(12, order="reverse")[32:].eq(2).all()


def test_the_emulator_leaves_nothing_patched():
    run(9)
    assert not jit.can_launch(torch.device("cpu"))
    assert not torch.are_deterministic_algorithms_enabled()

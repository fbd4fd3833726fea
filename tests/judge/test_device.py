import os
import queue
import threading
from types import SimpleNamespace

import pynvml
import pytest

from kernelcup.errors import UsageError
from kernelcup.judge import device
from kernelcup.judge.lock import take_turn
from kernelcup.judge.process import show_only

CARD = SimpleNamespace(
    name="card",
    major=9,
    minor=0,
    gcnArchName="gfx942:sramecc+:xnack-",
    multi_processor_count=132,
    total_memory=1,
    clock_rate=1_980_000,
    memory_clock_rate=2_619_000,
    memory_bus_width=5120,
    pci_bus_id=0x1B,
)


def test_an_nvidia_card_is_one_chip_with_its_data_sheets_bandwidth():
    described = device.describe_gpu(CARD, None, {})
    assert (described.arch, described.num_cu, described.num_chiplets) == ("sm_90", 132, 1)
    assert described.peak_bytes_per_s == pytest.approx(3.35e12, rel=0.01)


def test_a_card_that_stands_in_for_another_is_a_device_of_its_own(monkeypatch):
    monkeypatch.setenv("KERNELCUP_TARGET", "sm_80")
    described = device.describe_gpu(CARD, None, {})
    assert (described.name, described.target) == (f"{CARD.name} as sm_80", "sm_80")
    monkeypatch.setenv("KERNELCUP_TARGET", "sm_90")
    assert device.describe_gpu(CARD, None, {}).name == CARD.name
    monkeypatch.setenv("KERNELCUP_TARGET", "a100")
    with pytest.raises(device.UsageError, match="KERNELCUP_TARGET must be one of"):
        device.describe_gpu(CARD, None, {})


def test_an_amd_card_gets_its_own_nodes_chiplets(tmp_path):
    for node, (simds, bus, dies) in enumerate([(0, 0x1B, 1), (1216, 0x0A, 4), (1216, 0x1B, 8)]):
        (tmp_path / str(node)).mkdir()
        text = f"simd_count {simds}\nlocation_id {bus << 8}\nnum_xcc {dies}\n"
        (tmp_path / str(node) / "properties").write_text(text)
    described = device.describe_gpu(CARD, "6.4", {}, tmp_path)
    assert (described.arch, described.num_chiplets) == ("gfx942", 8)


@pytest.mark.parametrize(
    ("processes", "reasons", "warned"),
    [(2, 0x5, []), (3, 0, ["another process"]), (2, 0xA0, ["heat, power brake"])],
)
def test_strangers_and_throttling_are_warned_of(monkeypatch, processes, reasons, warned):
    answers = {
        "nvmlInit": None,
        "nvmlSystemGetDriverVersion": "580",
        "nvmlDeviceGetHandleByUUID": "handle",
        "nvmlDeviceGetComputeRunningProcesses": [None] * processes,
        "nvmlDeviceGetCurrentClocksThrottleReasons": reasons,
        "nvmlDeviceGetClockInfo": 1980,
        "nvmlDeviceGetMaxClockInfo": 1980,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *arguments, answer=answer: answer)
    monitor = device.Monitor("uuid")
    monitor.look(own_processes=2)
    for part, warning in zip(warned, monitor.warnings, strict=True):
        assert part in warning


@pytest.mark.parametrize(
    ("visible", "choice", "left"),
    [(None, "cuda:2", "2"), ("4,6", "CUDA:1", "6"), ("4,6", "auto", "4"), ("4", "cpu", "")],
)
def test_the_chosen_device_is_the_only_visible_one(monkeypatch, visible, choice, left):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    show_only(choice)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == left
    with pytest.raises(UsageError, match="unknown device"):
        show_only("tpu")


@pytest.mark.parametrize(("choice", "left"), [("cuda:1", "5"), ("cpu", "-1"), ("cuda:2", "-1")])
def test_rocms_own_variable_is_narrowed_too(monkeypatch, choice, left):
    monkeypatch.setattr(os, "environ", {"HIP_VISIBLE_DEVICES": "3,5"})
    show_only(choice)
    assert os.environ["HIP_VISIBLE_DEVICES"] == left


def test_a_timed_run_waits_for_its_turn_and_says_for_whom(tmp_path):
    events = queue.Queue()

    def second():
        with take_turn(tmp_path / "lock", "b.py", events.put, alone=True):
            events.put("second runs")

    with take_turn(tmp_path / "lock", "a.py on eigh", events.put, alone=False):
        with take_turn(tmp_path / "lock", "a.py on eigh", events.put, alone=False):
            assert events.empty()
        threading.Thread(target=second).start()
        assert f"process {os.getpid()}, a.py on eigh" in events.get(timeout=60)
        assert events.empty()
    assert events.get(timeout=60) == "second runs"

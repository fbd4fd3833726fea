"""A stand-in for NVML plays the machines that have a card and cannot use it."""

import json

import pynvml
import pytest
import torch

from kernelcup import torch_builds
from kernelcup.judge import diagnosis
from kernelcup.torch_builds import Build
from scripts import environment as setup
from tests.board.support import KERNELCUP, cli, environment, run, sleeper, write_problem

ANSWERS = {
    "nvmlInit": None,
    "nvmlSystemGetDriverVersion": "560.35",
    "nvmlSystemGetCudaDriverVersion": 12060,
    "nvmlDeviceGetCount": 1,
    "nvmlDeviceGetHandleByIndex": 0,
    "nvmlDeviceGetUUID": "GPU-abc",
    "nvmlDeviceGetName": "A100",
    "nvmlDeviceGetCudaComputeCapability": (8, 0),
    "nvmlDeviceGetComputeMode": 0,
}
CU130 = Build("2.13.0+cu130", (13, 0))


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def pretend(**changes):
        for name, answer in (ANSWERS | changes).items():
            monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(torch_builds, "driver_cuda", lambda: None)
    monkeypatch.setattr(torch_builds, "installed", lambda: CU130)
    pretend()
    return pretend


def test_an_old_driver_is_named_with_the_torch_that_suits_it(machine, monkeypatch):
    assert "driver 560.35 has CUDA 12.6" in diagnosis.why_no_gpu().cause
    assert diagnosis.why_no_gpu().remedy.endswith("/cu126`")
    machine(nvmlSystemGetCudaDriverVersion=12040)
    assert diagnosis.why_unusable("abc", ["sm_80"]) is None
    machine(nvmlSystemGetCudaDriverVersion=11080)
    assert "update the driver" in diagnosis.why_no_gpu().remedy
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert diagnosis.why_no_gpu() is None


def test_a_card_without_its_driver_is_told_from_no_card(machine, monkeypatch, tmp_path):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    monkeypatch.setattr(diagnosis, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(diagnosis, "has_rocm", lambda: False)
    assert diagnosis.why_no_gpu() is None
    monkeypatch.setattr(diagnosis, "has_rocm", lambda: True)
    assert "is AMD's" in diagnosis.why_no_gpu().cause
    (card := tmp_path / "0000:1b:00.0").mkdir()
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    assert "--gpus all" in diagnosis.why_no_gpu().remedy


def test_exclusive_mode_is_refused_unless_mps_runs(machine, tmp_path):
    assert diagnosis.why_unusable("abc", ["sm_80"]) is None
    machine(nvmlDeviceGetComputeMode=pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
    assert "nvidia-smi -i 0 -c DEFAULT" in diagnosis.why_unusable("abc", ["sm_80"]).remedy
    (tmp_path / "control").touch()
    assert diagnosis.why_unusable("abc", ["sm_80"]) is None


@pytest.mark.parametrize(
    ("capability", "archs", "index"),
    [
        ((8, 9), ["sm_86"], None),
        ((12, 0), ["sm_90a", "compute_90"], None),
        ((12, 0), ["sm_90", "sm_100"], "cu130"),
        ((7, 0), ["sm_75", "compute_120"], "cu126"),
    ],
)
def test_a_torch_with_no_code_for_the_card_is_refused(machine, capability, archs, index):
    machine(nvmlDeviceGetCudaComputeCapability=capability, nvmlSystemGetCudaDriverVersion=13000)
    fault = diagnosis.why_unusable("abc", archs)
    assert (fault and fault.remedy[-6:-1]) == index


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs a torch without CUDA")
def test_doctor_and_eval_name_the_same_cause(tmp_path):
    lines = [f"pynvml.{name} = lambda *_: {answer!r}" for name, answer in ANSWERS.items()]
    (tmp_path / "sitecustomize.py").write_text("\n".join(["import pynvml", *lines]))
    (tmp_path / "a.py").write_text(sleeper(0))
    variables = environment(tmp_path) | {"CUDA_VISIBLE_DEVICES": "0"}
    variables["PYTHONPATH"] += f":{tmp_path}"
    examined = run([*KERNELCUP, "doctor", "--json"], env=variables, check=False)
    (fault,) = [f for f in json.loads(examined.stdout)["findings"] if f["status"] == "broken"]
    assert (examined.returncode, "without CUDA" in fault["found"]) == (1, True)
    command = ["eval", tmp_path / "a.py", "-p", write_problem(tmp_path / "p"), "--mode", "test"]
    notice = f"this runs on the CPU: {fault['found']}; {fault['remedy']}\n"
    assert run([*KERNELCUP, *command], env=variables).stderr == notice


@pytest.mark.gpu
def test_doctor_names_the_kernels_that_this_card_gets():
    report = json.loads(cli("doctor", "--json").stdout)
    found = {finding["topic"]: finding["found"] for finding in report["findings"]}
    assert report["healthy"], found
    for problem in ("eigh", "sdpa", "mxfp8_gemm", "moe_align"):
        assert found[problem].removeprefix("passed, by ")


@pytest.mark.parametrize(
    ("driver", "card", "index"),
    [((13, 0), "9.0", None), ((12, 6), "8.0", "cu126"), ((12, 8), "12.0", "cu128")],
)
def test_make_replaces_a_torch_that_the_driver_cannot_run(
    machine, monkeypatch, driver, card, index
):
    calls = []
    monkeypatch.setattr(torch_builds, "driver_cuda", lambda: driver)
    monkeypatch.setattr(setup.subprocess, "getoutput", lambda query: card)
    monkeypatch.setattr(setup, "is_installed", lambda requirement: True)
    monkeypatch.setattr(setup, "venv_has", lambda *question: False)
    monkeypatch.setattr(setup, "create_venv", lambda: None)
    monkeypatch.setattr(setup, "pip", lambda *arguments: calls.append(arguments))
    setup.main([])
    expected = [("uninstall", "torch"), ("install", index), ("install", setup.ROOT.name)]
    assert [(call[0], call[-1].split("/")[-1]) for call in calls] == (expected if index else [])

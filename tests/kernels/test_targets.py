"""The library held to other architectures. A GPU stands in for one through KERNELCUP_TARGET."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kernelcup.kernels import arch, jit, mm_mxfp8, moe_align, nvrtc, sdpa
from tests.emulator import CARDS, emulated, target_gpu
from tests.kernels.reach import compile_reached, reached
from tests.problem_files import ROOT, ProblemFiles

SDPA, MXFP8, MOE = map(ProblemFiles, ("sdpa", "mxfp8_gemm", "moe_align"))
TARGETS = ["sm_80", "sm_89", "sm_100", "sm_120"]
on_the_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="set KERNELCUP_TARGET instead")


@pytest.fixture(params=TARGETS)
def target(request):
    with emulated(gpu=(gpu := target_gpu(request.param))):
        yield gpu


def test_a_card_stands_in_by_ptx_that_both_can_run():
    held = [arch.hold(arch.SM90, name) for name in ("", "sm_90", " SM_80", "sm_100", "sm_120")]
    assert [(each.target, each.wgmma, each.max_cluster) for each in held] == [
        *[("sm_90a", True, 16)] * 2,
        ("compute_80", False, 1),
        ("compute_90a", False, 16),
        ("compute_90a", False, 8),
    ]
    source = Path(jit.__file__).with_name("empty.cu")
    assert b".target sm_80" in nvrtc.cubin(source, "compute_80", {})


@pytest.mark.parametrize(
    ("card", "name", "message"),
    [
        (arch.SM90, "a100", "must be one of sm_80, sm_86, sm_89, sm_100, sm_120, not 'a100'"),
        (arch.SM89, "sm_80", "sm_89 card cannot stand in .* shared_per_block is 166912 against"),
        (arch.SM80, "sm_120", "max_cluster is 8 against 1"),
    ],
)
def test_a_target_that_the_card_cannot_play_is_refused(card, name, message):
    with pytest.raises(ValueError, match=message):
        arch.hold(card, name)


@pytest.mark.parametrize("kernel_device", [{"gpu": target_gpu("sm_89")}], indirect=True)
def test_a_launch_that_the_target_could_not_make_raises(kernel_device):
    record = jit.current_gpu().arch
    source = Path(jit.__file__).with_name("empty.cu")
    empty = jit.load(source, "empty")
    empty.launch(1, 32, shared=record.shared_per_block)
    with pytest.raises(RuntimeError, match="shared"):
        empty.launch(1, 32, shared=record.shared_per_block + 1)
    with pytest.raises(jit.CudaError, match="cluster"):
        empty.launch(2 * record.max_cluster, 32, cluster=2 * record.max_cluster)
    if not record.wgmma:
        with pytest.raises(
            (nvrtc.CompileError, jit.CudaError), match=r"wgmma|setmaxnreg|INVALID_PTX"
        ):
            jit.load(source.parent / "mxfp8" / "sm90_fp8_gemm.cu", "fp8_gemm").launch(2, 384)


@on_the_cpu
def test_each_function_runs_in_the_emulator(target, monkeypatch):
    monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))
    for masking in ("none", "lengths"):
        q, k, v, _, lengths, _ = data = SDPA.reference.generate_input(
            2, 4, 1, 1, 600, 128, seed=1, masking=masking
        )
        SDPA.assert_right(data, sdpa(q, k, v, kv_lengths=lengths))
    for m in (4, 20):
        data = MXFP8.reference.generate_input(m, 72, 160, seed=1, junk=True)
        MXFP8.assert_right(data, mm_mxfp8(*data))
    for tokens in (16, 4096):
        data = MOE.reference.generate_input(tokens, 4096, 2, 4, seed=1)
        MOE.assert_right(data, moe_align(*data))


@on_the_cpu
@pytest.mark.parametrize("card", ["A100", "L4", "B200", "RTX 5090"])
def test_every_kernel_in_reach_compiles_for_the_real_card_and_fits_it(card):
    shared = {name: total for name, total, _ in compile_reached(CARDS[card])}
    assert {"grid_f32", "laed3", "larfb_f32", "newton_schulz", "decode", "scatter"} <= set(shared)
    assert max(shared.values()) == CARDS[card].arch.shared_per_block
    assert shared["leaves"] > 0  # all of it static


@on_the_cpu
@pytest.mark.parametrize("card", ["RTX 3060", "half an H100", "a sliver of an H100"])
def test_no_plan_asks_too_much_of_a_small_card(card):
    assert "grid_f32" in {path.stem for path in reached(CARDS[card])}


@pytest.mark.gpu
@pytest.mark.parametrize("problem", [SDPA, MXFP8, MOE], ids=lambda problem: problem.folder.name)
def test_the_problems_tests_pass_on_part_of_a_card(green_context, problem):
    entry = {SDPA: run_sdpa, MXFP8: mm_mxfp8, MOE: moe_align}[problem]
    for case in problem.task["tests"]:
        data = problem.reference.generate_input(**case)
        problem.assert_right(data, entry(*data))


def run_sdpa(q, k, v, mask, kv_lengths, causal):
    return sdpa(q, k, v, mask=mask, kv_lengths=kv_lengths, causal=causal)


@pytest.mark.parametrize("name", TARGETS)
def test_the_triton_kernels_compile_for_the_real_card_and_fit_it(monkeypatch, name):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    command = [sys.executable, "-m", "tests.kernels.triton_shared_memory", name]
    sizes = list(map(int, subprocess.check_output(command, cwd=ROOT).split()))
    assert len(sizes) == 8
    assert max(sizes) <= arch.ARCHS[name].shared_per_block

"""Plans a wide range of calls for a card, and compiles the kernels they reach for its architecture.

python -m tests.kernels.reach A100 L4 B200 "RTX 5090"    # every variant: minutes for each card

It fails at a launch that the card could not make. The tensors have no memory, and nothing runs.
"""

import re
import sys
from pathlib import Path
from unittest import mock

import torch

from kernelcup.kernels import jit, mm_mxfp8, moe_align, nvrtc, sdpa, tensor_map, triton_launch
from kernelcup.kernels.eigensolver import involution, launches, routing, sketch, syevd
from tests.emulator import CARDS, Kernel, emulated
from tests.problem_files import ProblemFiles

ORDERS = (3, 8, 32, 64, 65, 176, 256, 352, 512, 513, 1024, 1100, 2048, 4096, 8192, 11008, 16384)
BATCHES = (1, 8, 60, 640)
# Refinement reads results as it goes, and the vendor's route calls cuSOLVER: neither is planned.
FOLDER = Path(routing.__file__).parent
UNPLANNED = [*sorted(FOLDER.glob("refine/*.cu")), FOLDER / "finite_copy.cu"]


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def call_eigh():
    for dtype in (torch.float64, torch.complex64, torch.complex128):
        for a in (empty(1, n, n, dtype=dtype) for n in (8, 32, 64)):
            routing.choose(a, "high").eigh(a, "high")
    for n in ORDERS:
        for a in (empty(batch, n, n) for batch in BATCHES if batch * n * n <= 2**28):
            if (solvers := routing.choose(a, "high")) is routing.VENDOR:
                continue
            for precision in ("fast", "high"):
                solvers.eigh(a, precision)
                solvers.eigvalsh(a, precision)
            if solvers is routing.SYEVD:
                syevd.in_fp32(a, syevd.FP32, crowded=True)
                sketch.flag_failures(sketch.allocate(a, a), (a, a, a), a, 1.0, a)
            if involution.worth_probing(a):
                involution.Probe(a)
                involution.attempt(a)
                with mock.patch.object(involution.PinnedFlags, "wait", lambda _: []):
                    involution.eigenvalues(a, None)


def call_the_others():
    for case in ProblemFiles("sdpa").task["benchmarks"]:
        batch, dim, bf16 = case["batch"], case["dim"], torch.bfloat16
        q = empty(batch, case["q_len"], case["heads"], dim, dtype=bf16)
        kv = empty(batch, case["kv_len"], case["kv_heads"], dim, dtype=bf16)
        sdpa(q, kv, kv, kv_lengths=empty(batch, dtype=torch.int32))
    for case in ProblemFiles("mxfp8_gemm").task["benchmarks"]:
        m, n, k = case["m"], case["n"], case["k"]
        a, b = (empty(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
        scales = [empty((rows + -rows % 128) * k // 32, dtype=torch.uint8) for rows in (m, n)]
        for backend in ("stream", "cublas") if m <= 16 else ("cublas",):
            mm_mxfp8(a, b.t(), *scales, backend=backend)
    for case in ProblemFiles("moe_align").task["benchmarks"]:
        ids = empty(case["tokens"], case["topk"], dtype=torch.int32)
        moe_align(ids, case["experts"], case["block_size"])


def reached(gpu):
    """The most dynamic shared memory that each file is launched with, by its macros."""
    variants = {path: {(): 0} for path in UNPLANNED}

    def note(kernel, args, shared, **_):
        of_file = variants.setdefault(kernel.path, {})
        of_file[kernel.defines] = max(shared, of_file.get(kernel.defines, 0))

    with (
        emulated(gpu=gpu),
        mock.patch.object(Kernel, "run", note),
        mock.patch.object(jit, "_DEVICE_TYPE", "meta"),
        mock.patch.object(tensor_map, "_encode", lambda *_: bytes(128)),
        mock.patch.object(triton_launch, "run", lambda *_, **__: None),
        mock.patch.object(launches, "suits", lambda a: False),
        mock.patch.object(involution.Probe, "wait", lambda probe: False),
        mock.patch.object(torch.Tensor, "copy_", lambda target, *_, **__: target),
    ):
        torch._C._set_deterministic_algorithms(False)  # Its fills take long, even of no memory.
        call_eigh()
        call_the_others()
    return variants


def static_shared(path, record, defines):
    macros = record.macros | dict(defines)
    key = (nvrtc.source_texts(path), record.target, macros)
    report = nvrtc.cached(
        path.stem, key, ".txt", lambda: nvrtc.resource_report(path, record.target, macros).encode()
    )
    assert b"registers" in report
    return max(map(int, re.findall(rb"(\d+) bytes smem", report)), default=0)


def compile_reached(gpu, every_variant=False):
    """(file, shared memory, macros) for each file's variant that asks for the most, or for all."""
    for path, variants in reached(gpu).items():
        largest = max(variants, key=lambda defines: (variants[defines], defines))
        for defines in variants if every_variant else [largest]:
            total = variants[defines] + static_shared(path, gpu.arch, defines)
            assert total <= gpu.arch.shared_per_block, (path.name, defines, total)
            yield path.stem, total, dict(defines)


if __name__ == "__main__":
    for card in sys.argv[1:]:
        for line in compile_reached(CARDS[card], every_variant=True):
            print(card, *line)

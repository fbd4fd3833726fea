import subprocess
import sys
from pathlib import Path

import pytest

import kernelcup
from kernelcup.kernels import nvrtc

PACKAGE = Path(kernelcup.__file__).parent
# For the kernels whose macros have no defaults.
MACROS = {
    "attention/decode.cu": {"HEAD_DIM": 128, "FP16": 0, "WARPS": 4, "STAGES": 2, "EVICT_FIRST": 1},
    "attention/combine.cu": {"QUADS": 32, "SLICES": 8, "LOADS": 5, "OUTPUT": 0},
    "attention/sm90_prefill.cu": {
        "HEAD_DIM": 128,
        "FP16": 0,
        "CAUSAL": 0,
        "MASKED": 0,
        "STAGES": 3,
        "CLUSTER": 2,
    },
}
SOURCE = '#include "value.cuh"\nextern "C" __global__ void fill(int* x) { *x = VALUE + OFFSET; }\n'


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELCUP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "value.cuh").write_text("#define VALUE 1\n")
    (tmp_path / "fill.cu").write_text(SOURCE)
    return tmp_path / "fill.cu"


@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("*.cu")), ids=lambda path: path.name)
def test_every_kernel_compiles_for_hopper(path):
    macros = MACROS.get(f"{path.parent.name}/{path.name}", {})
    assert nvrtc.cubin(path, "sm_90a", macros).startswith(b"\x7fELF")


def test_a_second_request_is_served_from_disk(source, monkeypatch):
    first = nvrtc.cubin(source, "sm_90a", {"OFFSET": 0})
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert nvrtc.cubin(source, "sm_90a", {"OFFSET": 0}) == first


def test_headers_macros_and_architecture_are_part_of_the_key(source):
    codes = {
        nvrtc.cubin(source, "sm_90a", {"OFFSET": 0}),
        nvrtc.cubin(source, "sm_90a", {"OFFSET": 7}),
        nvrtc.cubin(source, "sm_80", {"OFFSET": 0}),
    }
    source.with_name("value.cuh").write_text("#define VALUE 2\n")
    codes.add(nvrtc.cubin(source, "sm_90a", {"OFFSET": 0}))
    assert len(codes) == 4


def test_a_cache_that_cannot_be_written_is_no_error(source, monkeypatch):
    monkeypatch.setenv("KERNELCUP_CACHE", str(source / "below a file"))
    assert nvrtc.cubin(source, "sm_90a", {"OFFSET": 0}).startswith(b"\x7fELF")


def test_a_compile_error_names_the_file_and_the_cause(source):
    with pytest.raises(nvrtc.CompileError, match=r'fill\.cu\(2\).*"OFFSET" is undefined'):
        nvrtc.cubin(source, "sm_90a", {})
    assert not nvrtc.cache_folder().exists()


def test_two_processes_may_fill_the_cache_together(source):
    script = (
        "import pathlib, runpy, sys;"
        "cubin = runpy.run_path(sys.argv[1])['cubin'];"
        "sys.stdout.buffer.write(cubin(pathlib.Path(sys.argv[2]), 'sm_90a', {'OFFSET': 0}))"
    )
    command = [sys.executable, "-c", script, nvrtc.__file__, source]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes]
    (stored,) = nvrtc.cache_folder().iterdir()
    assert outputs == [stored.read_bytes()] * 2


def test_the_report_gives_registers_and_spills(source):
    report = nvrtc.resource_report(source, "sm_90a", {"OFFSET": 0})
    assert "registers" in report
    assert "0 bytes spill stores" in report


def test_the_report_asks_nvrtc_12_8_for_no_option_that_it_rejects(source, monkeypatch):
    asked = []
    monkeypatch.setattr(nvrtc, "_version", lambda: (12, 8))
    monkeypatch.setattr(nvrtc, "_compile", lambda path, options: (asked.extend(options), ""))
    nvrtc.resource_report(source, "sm_90a", {})
    assert "--ptxas-options=-v" in asked
    assert "--no-cache" not in asked


def test_compiling_needs_no_cuda_core(source):
    """It refuses the cuda-bindings that CUDA builds of torch bring."""
    script = (
        "import runpy, sys; sys.modules['cuda.core'] = None;"
        "runpy.run_module('kernelcup.kernels.nvrtc', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, source, "OFFSET=0"]
    assert "registers" in subprocess.check_output(command, text=True, cwd=PACKAGE.parent)

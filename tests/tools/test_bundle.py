import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelcup import shipped
from kernelcup.problem import load_problem
from kernelcup.tools.bundle import _literal
from tests.tools.support import cli, write

WITHOUT_KERNELCUP = "import sys; sys.modules['kernelcup'] = None; sys.path.insert(0, '.')\n"


def run_alone(folder, code):
    command = [sys.executable, "-I", "-c", WITHOUT_KERNELCUP + code]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


def test_a_bundle_holds_what_is_used_and_nothing_else(tmp_path):
    files = {
        "entry.py": """
            #!POPCORN leaderboard matmul_v2
            from __future__ import annotations
            from pathlib import Path
            import kernelcup.tuning
            from helpers import scale

            TUNED = {"card": {"tiles 2": {"block": 64}}}
            tiles = kernelcup.tuning.Space("tiles", TUNED, block=[32, 64])
            kernelcup.tuning.device_label = lambda: "card"

            def unused():
                import utils, scipy

            def custom_kernel(data):
                source = Path(__file__).with_name("fast.cu").read_text()
                header = (Path(__file__).parent / "parts/a.cuh").read_text()
                return scale(data), source, header, tiles.choose(data).block, "kernelcup"
        """,
        "helpers/__init__.py": "from .inner.deep import scale",
        "helpers/inner/deep.py": "from .. import factor\ndef scale(x): return factor.K * x",
        "helpers/factor.py": "K = 3",
        "helpers/never.py": "",
        "fast.cu": '#include "parts/a.cuh"',
        "parts/a.cuh": "'''\\n'",
        "other.cu": "",
        "utils.py": "",
    }
    write(tmp_path / "work", files)
    (tmp_path / "board").mkdir()
    facts = json.loads(cli("bundle", "work/entry.py", "-o", "board/one.py", "--json").stdout)
    left_out = {"helpers/never.py", "other.cu", "utils.py"}
    library = {"kernelcup/__init__.py", "kernelcup/tuning.py"}
    assert set(facts["files"]) == files.keys() - left_out | library
    assert facts["packages"] == ["scipy", "torch"]
    assert Path("board/one.py").read_text().startswith("#!POPCORN leaderboard matmul_v2\n")
    printed = run_alone(tmp_path / "board", "import one; print(one.custom_kernel(2))")
    assert printed == repr((6, files["fast.cu"], files["parts/a.cuh"], 64, "kernelcup"))


def test_our_eigh_entry_passes_with_kernelcup_off_the_path(tmp_path):
    assert cli("bundle", "-p", "eigh", "-o", "submission.py").exit_code == 0
    for name, content in load_problem("eigh").files.items():
        Path(name).write_bytes(content)
    code = (
        "import reference, submission\n"
        "a = reference.generate_input(batch=2, n=80, cond=1, seed=1)\n"
        "print(reference.check_implementation(a, submission.custom_kernel(a.clone()))[0])"
    )
    assert run_alone(tmp_path, code) == "True"


@pytest.mark.parametrize(
    ("problem", "folder"),
    [("eigh", "eigensolver"), ("sdpa", "attention"), ("mxfp8_gemm", "mxfp8"), ("moe_align", "moe")],
)
def test_each_of_our_entries_takes_its_own_kernels_and_no_others(problem, folder):
    files = json.loads(cli("bundle", "-p", problem, "--json").stdout)["files"]
    held = {Path(name).relative_to("kernelcup/kernels") for name in files if "kernels/" in name}
    assert {path.parts[0] for path in held if path.parts[1:]} == {folder, "include"}
    every = (shipped.LIBRARY / folder).rglob("*.cu*")
    sources = [path for path in every if path.parent.name != "refine"]  # No entry works in fp64.
    assert {path.relative_to(shipped.LIBRARY) for path in sources} <= held


def test_it_replaces_only_a_bundle_and_keeps_to_a_board_s_limit(tmp_path):
    write(tmp_path, {"a.py": "import b, c", "b.py": "#" * 600_000, "c.py": "", "mine.py": "x = 1"})
    assert [cli("bundle", "a.py").exit_code for _ in range(2)] == [0, 0]
    assert "is not a bundle" in cli("bundle", "a.py", "-o", "mine.py").stderr
    assert Path("mine.py").read_text() == "x = 1"
    Path("c.py").write_text("#" * 500_000)
    assert "its largest file is b.py" in cli("bundle", "a.py").stderr


@settings(derandomize=True, database=None)
@given(st.text("'\"\\\n\0 né$"))
def test_any_text_survives_being_embedded(text):
    assert ast.literal_eval(_literal(text)) == text

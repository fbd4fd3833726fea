"""The wheel, built from this tree and used from outside it."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.board.support import KERNELCUP, ROOT, run


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_it_adds_one_top_level_name(installed):
    assert [path.name for path in installed.iterdir() if path.suffix != ".dist-info"] == [
        "kernelcup"
    ]


def test_it_carries_every_file_of_the_package_and_no_store(installed):
    def files(root):
        found = (
            path.relative_to(root) for path in (root / "kernelcup").rglob("*") if path.is_file()
        )
        return {path for path in found if not {"__pycache__", "_shipped"} & set(path.parts)}

    assert files(installed) == files(ROOT)
    assert not list(installed.rglob("kernelcup.db*"))


def test_it_submits_its_own_entries_from_an_empty_folder(installed, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "KERNELCUP_HOME"}
    environment |= {"PYTHONPATH": str(installed), "XDG_DATA_HOME": str(tmp_path / "data")}
    script = (
        "from kernelcup import shipped as s; print(*(s.our_entry(p) for p in s.problem_names()))"
    )
    entries = run([sys.executable, "-c", script], cwd=tmp_path, env=environment).stdout.split()
    assert [entry.startswith(str(installed)) for entry in entries] == [True] * 4

    command = [
        *KERNELCUP,
        "submit",
        "-p",
        "moe_align",
        "--device",
        "cpu",
        "--budget",
        "0",
        "--json",
    ]
    outcome = run(command, cwd=tmp_path, env=environment)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert sorted(each["rank"] for each in json.loads(outcome.stdout)) == [1, 2]
    assert (tmp_path / "data" / "kernelcup" / "kernelcup.db").exists()

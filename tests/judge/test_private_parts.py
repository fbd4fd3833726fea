"""What a problem's author keeps from competitors: solutions and hidden cases."""

import pytest

from kernelcup import handout, shipped
from kernelcup.judge.redaction import without_solution
from kernelcup.judge.staging import stage, write_files
from kernelcup.problem import load_problem
from kernelcup.result import Mode
from kernelcup.submission import Submission

TASK = """
# SECRET remark
x-hard: &hard {n: 7919}
tests: [{n: 1}]
hidden_tests: [*hard]
cpu: {Hidden_Tests: [{n: 7907}]}
templates: {python: template.py}
"""
REFERENCE = """
from __future__ import annotations
import dataclasses
from shapes import *
from helpers.fast import twice as ref_kernel

SCALES = {}
SCALES["usual"] = 1

@dataclasses.dataclass
class Input:
    x: Unknown

def generate_input(n, seed):
    data = SCALES["usual"] * widen(n)
    return Input(data)

def check_implementation(data, output):
    return output == ref_kernel(data), "SECRET"

if __name__ == "__main__":
    data = ref_kernel(generate_input(1, 2))
"""
STARTER = "def custom_kernel(data): return data.x + data.x\n"
IMPORTER = "from reference import ref_kernel as custom_kernel"


@pytest.fixture
def folder(make_problem):
    solutions = dict.fromkeys(("submission", "solution"), "SECRET = 'solution'")
    made = make_problem(TASK, REFERENCE, shapes="widen = int", template=STARTER, **solutions)
    helpers = {"fast.py": b"from .deep import twice", "deep.py": b"twice = lambda d: 2 * d.x"}
    write_files(made / "helpers", helpers)
    return made


def test_only_what_the_reference_imports_is_staged(folder):
    staged = ["helpers/deep.py", "helpers/fast.py", "reference.py", "shapes.py"]
    assert list(load_problem(folder).files) == staged


@pytest.mark.parametrize("templates", ["{Python: gone.py}", "{CUDA: template.py}"])
def test_the_solution_is_never_the_starter_where_templates_are_given(folder, templates):
    assert load_problem(folder).starter == folder / "template.py"
    (folder / "task.yml").write_text(TASK.replace("{python: template.py}", templates))
    assert "SECRET" not in handout.starter_source(load_problem(folder))


def test_the_public_part_loads_without_hidden_cases_or_solutions(folder, tmp_path):
    problem = load_problem(folder)
    assert (problem.gpu.hidden, problem.cpu.hidden) == (({"n": 7919},), ({"n": 7907},))
    files = handout.public_files(problem)
    assert files.keys() == {*problem.files, "task.yml", "submission.py"}
    for secret in (b"7919", b"7907", b"SECRET remark", b"'solution'"):
        assert secret not in b"".join(files.values())
    write_files(tmp_path / "fetched", files)
    fetched = load_problem(
        handout.named_problem(Submission.read(tmp_path / "fetched/submission.py"))
    )
    assert fetched.cpu.public() == problem.cpu.public()
    assert fetched.starter.read_text().endswith(STARTER) and fetched.allow_reference is False


def test_hidden_cases_and_the_rule_for_uploads_reach_a_worker(folder, tmp_path):
    problem = load_problem(folder)
    write_files(tmp_path / "far", problem.for_uploads().portable_files())
    far = load_problem(tmp_path / "far")
    assert (far.version, far.cpu, far.allow_reference) == (problem.version, problem.cpu, False)


def test_the_version_follows_the_hidden_cases_but_cannot_confirm_a_guess(folder):
    def version(n):
        (folder / "task.yml").write_text(TASK.replace("7919", str(n)))
        return load_problem(folder).version

    versions = [version(n) for n in range(60)]
    assert 40 < len(set(versions)) < len(versions)


def test_an_upload_gets_its_input_but_not_the_solution(folder, tmp_path, judge_all):
    problem = load_problem(folder)
    staged = stage(tmp_path / "stage", problem.for_uploads(), Submission("a.py", ""), True).folder
    assert {path.name for path in staged.iterdir()} == {
        "reference.py",
        "shapes.py",
        "submission.py",
    }
    assert "SECRET" not in (staged / "reference.py").read_text()
    files = {"starter": STARTER, "importer": IMPORTER}
    results = judge_all(files, problem.for_uploads(), mode=Mode.TEST)
    assert results["starter"].passed
    assert "keeps its reference solution from entries" in results["importer"].message


@pytest.mark.parametrize(
    ("key", "local", "uploaded"),
    [
        ("", True, False),
        ("allow_reference: true", True, True),
        ("allow_reference: false", False, False),
        ("config: {main: eval.py}", True, True),
    ],
)
def test_who_may_import_the_solution(folder, tmp_path, key, local, uploaded):
    (folder / "task.yml").write_text(TASK + key)
    problem = load_problem(folder)
    for index, (judged, allowed) in enumerate(
        [(problem, local), (problem.for_uploads(), uploaded)]
    ):
        staged = stage(tmp_path / str(index), judged, Submission("a.py", ""), True).folder
        assert (staged / "helpers").exists() == allowed


@pytest.mark.parametrize("name", shipped.problem_names())
def test_a_built_in_starter_needs_nothing_that_is_withheld(name):
    problem = load_problem(name)
    assert "reference" not in problem.starter.read_text()
    files = without_solution(problem.files)
    assert files["task.py"] == problem.files["task.py"]
    assert b"ref_kernel" not in files["reference.py"]

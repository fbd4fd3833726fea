import json

from kernelcup.problem import load_problem
from tests.board.support import cli, sleeper, write_problem


def test_a_problem_and_a_submission_from_a_windows_editor_give_the_same_result(tmp_path):
    clean, saved = (write_problem(tmp_path / name / "double") for name in ("clean", "saved"))
    (saved / "submission.py").write_text(sleeper(0))
    for path in saved.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    problem = load_problem(clean)
    assert load_problem(saved).description == problem.description
    flags = ("-p", saved, "--device", "cpu", "--budget", 0, "--json")
    result = json.loads(cli("eval", saved / "submission.py", *flags).stdout)
    assert (result["status"], result["problem_version"]) == ("passed", problem.version)
    assert [case["spec"] for case in result["cases"]] == [
        *problem.cpu.tests,
        *problem.cpu.benchmarks,
    ]

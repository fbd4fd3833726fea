"""GPU MODE's eval protocol: its case file, its staged folder and its `key: value` results."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelcup import shipped
from kernelcup.errors import UsageError
from kernelcup.judge.staging import write_files
from kernelcup.problem import Problem, load_problem
from kernelcup.result import Case, Result, Status
from kernelcup.spec import Spec, parse_spec
from kernelcup.yaml_file import to_yaml

EXIT_USAGE, EXIT_CUDA, EXIT_NO_PIPE, EXIT_WRONG, EXIT_BAD_CASE = 2, 110, 111, 112, 113
_MAX_CASE_FILE_BYTES = 1_000_000
# Their runner enforces the problem's own limits, which it does not pass on.
_TIMEOUT_S = 86_400

# Their runner reads the pipe only after this process has ended, and a pipe holds 64 KB.
_ERROR_BYTES = 24_000

Line = tuple[str, object]


@dataclass(frozen=True)
class ListedCase:
    text: str
    spec: Spec


def read_cases(path: Path, secret: int | None) -> list[ListedCase]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_CASE_FILE_BYTES + 1)
        if len(content) > _MAX_CASE_FILE_BYTES:
            raise UsageError(f"{path} is over the limit of 1 MB")
        lines = content.decode("utf-8-sig").splitlines()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8; save it as that") from None
    cases = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                cases.append(ListedCase(line, _seeded(parse_spec(line), secret)))
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    if not cases:
        raise UsageError(f"{path} holds no cases")
    return cases


def _seeded(spec: Spec, secret: int | None) -> Spec:
    seed = spec.get("seed", 0)
    if type(seed) is not int:
        raise UsageError("'seed' must be an integer")
    if secret is None or "seed" not in spec:
        return spec
    return spec | {"seed": seed + (seed + secret) * (seed + secret + 1) // 2}


def staged_problem(folder: Path, cases: Sequence[ListedCase]) -> Problem:
    """Their runner stages a problem's files with no task.yml, so one is made for them."""
    if folder == shipped.ROOT:
        return load_problem(shipped.DEFAULT_PROBLEM)
    if not (folder / "reference.py").is_file():
        raise UsageError(f"there is no reference.py in {folder}")
    files = {path.name: path.read_bytes() for path in folder.glob("*.py") if path.name != "eval.py"}
    task = {"tests": [case.spec for case in cases], "files": [{"name": name} for name in files]}
    limits = dict.fromkeys(("test_timeout", "benchmark_timeout"), _TIMEOUT_S)
    with tempfile.TemporaryDirectory(prefix="kernelcup-") as parent:
        copy = Path(parent, folder.name or "problem")
        write_files(copy, files | {"task.yml": to_yaml(task | limits).encode()})
        return load_problem(copy)


def result_lines(kind: str, cases: Sequence[ListedCase], result: Result) -> Iterator[Line]:
    """`kind` is test or benchmark. The first case that was not run fails with the cause."""
    yield f"{kind}-count", len(cases)
    room = _ERROR_BYTES
    for index, listed in enumerate(cases):
        case = result.cases[index] if index < len(result.cases) else None
        yield f"{kind}.{index}.spec", listed.text
        if case is None or case.status is not Status.PASSED:
            yield f"{kind}.{index}.status", "fail"
            cause = f": {result.message}" if index == len(result.cases) else ""
            error = (case.message if case else f"not run{cause}").encode(errors="replace")
            error = error[: max(room // 2, 80)]
            room -= len(error)
            yield f"{kind}.{index}.error", error.decode(errors="ignore")
        elif kind == "test":
            yield f"{kind}.{index}.status", "pass"
        else:
            yield from ((f"{kind}.{index}.{key}", value) for key, value in _statistics(case))
    yield "check", "pass" if result.passed else "fail"


def _statistics(case: Case) -> Iterator[Line]:
    assert case.time_s is not None and case.std_s is not None
    runs = len(case.samples_s)
    yield "runs", runs
    yield "mean", case.time_s * 1e9
    yield "std", case.std_s * 1e9
    yield "err", case.std_s * 1e9 / math.sqrt(runs)
    yield "best", min(case.samples_s) * 1e9
    yield "worst", max(case.samples_s) * 1e9


def exit_code(status: Status, message: str) -> int:
    if status is Status.PASSED:
        return 0
    return EXIT_CUDA if status is Status.ERROR and "CUDA error" in message else EXIT_WRONG


def written(line: Line) -> str:
    """On one line: a message must not be able to add a `check: pass` of its own."""
    key, value = line
    return f"{key}: " + "\\n".join(str(value).splitlines()) + "\n"

"""`python eval.py MODE CASEFILE`: the command line that GPU MODE's runner calls."""

import base64
import contextlib
import fcntl
import io
import os
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from kernelcup.cli.profile import print_case
from kernelcup.cli.terminal import print_error
from kernelcup.errors import UsageError
from kernelcup.judge import Options, Sandbox, evaluate
from kernelcup.judge.requests import ImportFailed
from kernelcup.problem import Problem
from kernelcup.result import Mode
from kernelcup.submission import Submission
from kernelcup.tools import protocol
from kernelcup.tools.profile import profile

MODES = ("test", "benchmark", "leaderboard", "profile")


def is_wanted(arguments: Sequence[str]) -> bool:
    return "POPCORN_FD" in os.environ or (len(arguments) == 2 and arguments[0] in MODES)


def main(arguments: Sequence[str]) -> int:
    # Taken out of the environment, which a runner inherits.
    descriptor, seed = os.environ.pop("POPCORN_FD", ""), os.environ.pop("POPCORN_SEED", "")
    failure = protocol.EXIT_NO_PIPE
    try:
        try:
            pipe = os.fdopen(int(descriptor), "w", encoding="utf-8", errors="replace")
        except (ValueError, OverflowError, OSError):
            raise UsageError("POPCORN_FD must name an open descriptor for the results") from None
        with pipe:
            failure = protocol.EXIT_USAGE
            if len(arguments) != 2 or arguments[0] not in MODES:
                raise UsageError(f"usage: python eval.py {{{','.join(MODES)}}} CASEFILE")
            if seed and not seed.removeprefix("-").isdecimal():
                raise UsageError("POPCORN_SEED must be an integer")
            submission = Submission.read(Path("submission.py"))
            failure = protocol.EXIT_BAD_CASE
            cases = protocol.read_cases(Path(arguments[1]), int(seed) if seed else None)
            problem = protocol.staged_problem(Path.cwd(), cases)
            if arguments[0] == "profile":
                lines, code = _profile(problem, submission, cases)
            else:
                lines, code = _judge(arguments[0] == "test", problem, submission, cases)
            # Room for a thousand cases, or their profiles. It may be a file, or forbidden to grow.
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
            pipe.writelines(map(protocol.written, lines))
            return code
    except UsageError as error:
        print_error(str(error))
        return failure


def _judge(
    only_test: bool, problem: Problem, submission: Submission, cases: list[protocol.ListedCase]
) -> tuple[list[protocol.Line], int]:
    mode = Mode.TEST if only_test else Mode.BENCHMARK
    # The sandbox keeps the submission from this process's pipe and from the case file.
    options = Options(mode, tuple(case.spec for case in cases), sandbox=Sandbox.ON)
    (result,) = evaluate(problem, [submission], options)
    print(result.log, end="")
    lines = list(protocol.result_lines(mode, cases, result))
    return lines, protocol.exit_code(result.status, result.message)


def _profile(
    problem: Problem, submission: Submission, cases: list[protocol.ListedCase]
) -> tuple[list[protocol.Line], int]:
    options = Options(cases=tuple(case.spec for case in cases), sandbox=Sandbox.ON)
    try:
        made = profile(problem, submission, options)
    except ImportFailed as error:
        print_error(str(error))
        return [("check", "fail")], protocol.EXIT_WRONG
    lines: list[protocol.Line] = [("benchmark-count", len(cases))]
    # A crash ends the run, and the cases after it get no report.
    for index, (listed, case) in enumerate(zip(cases, made.cases, strict=False)):
        text = io.StringIO()
        print_case(Console(file=text, width=100, markup=False, emoji=False), case, made.device)
        report = base64.b64encode(text.getvalue().encode(), altchars=b"+*").decode()
        lines += [(f"benchmark.{index}.spec", listed.text), (f"benchmark.{index}.report", report)]
    lines.append(("check", "pass" if made.passed else "fail"))
    return lines, 0 if made.passed else protocol.EXIT_WRONG

"""`kernelcup eval --debug`: find the call that fails, and make it again in this process."""

import os
import pdb
import sys
import traceback

from kernelcup.cli.terminal import console, live_progress, plain
from kernelcup.errors import UsageError
from kernelcup.judge import Options, evaluate
from kernelcup.judge.visibility import visible_devices
from kernelcup.problem import Problem
from kernelcup.spec import Spec, format_spec, parse_spec
from kernelcup.submission import Submission


def debug(problem: Problem, submission: Submission, options: Options) -> bool:
    """Returns whether the file passed."""
    case: Spec | None
    if is_given := len(options.cases) == 1 and "seed" in options.cases[0]:
        (case,) = options.cases
    else:
        hook = os.environ.get("PYTHONBREAKPOINT", "")
        os.environ["PYTHONBREAKPOINT"] = "0"  # A runner has no terminal to stop in.
        with live_progress() as progress:
            (result,) = evaluate(problem, [submission], options, progress)
        os.environ["PYTHONBREAKPOINT"] = hook
        if result.passed:
            _say("no call fails; to debug one anyway, give a --case with a seed")
            return True
        failed_case = result.secret and result.secret.failed_case
        case = parse_spec(failed_case) if failed_case else None
    _say(f"running {format_spec(case) if case else 'the import'} in process {os.getpid()}")
    os.environ.update(visible_devices(options.device))
    from kernelcup.tools.debug import call_here

    try:
        complaint = call_here(problem, submission, case)
    except UsageError:
        raise
    except Exception:
        traceback.print_exc()
        if sys.stdin.isatty():
            pdb.post_mortem()
        return False
    if complaint:
        _say(f"wrong: {complaint}")
    elif is_given:
        _say("passed")
    else:
        _say(f"it passes as a first call here; under the judge: {result.message}")
    return is_given and not complaint


def _say(text: str) -> None:
    console().print(plain(text), soft_wrap=True)

"""Gives a runner an order with each call, and hears its answer, through an ordinary judge.

The order is one more key of the case. A footer on reference.py moves it into the input, and the
submission's stand-in obeys it. So one runner serves many candidates, each checked as any call is,
and a fleet's workers need to know nothing of it.
"""

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kernelcup.entries.sources import find_sources, staged_modules
from kernelcup.problem import Problem
from kernelcup.result import Case
from kernelcup.spec import Spec, without_seed
from kernelcup.submission import Submission

_KEY = "kernelcup_order"
# Of what a checker says, a case that passes keeps only the gates, so an answer travels as one.
_ANSWER = "answer:"
_STAGED_ENTRY = "kernelcup_steered_entry.py"
_FOOTER = f"\n\n__import__('importlib').import_module({__name__!r}).steer_reference(globals())\n"
_FRAME = re.compile(r'\n  File ".*(?:\n    .*)*')
_OUR_FRAME = re.compile(r'kernelcup/(tools/\w+|tuning)\.py"|\bstand_ins\.load\(')


class ImportFailed(Exception):
    """The submission cannot be imported, so that no case can run."""

    def __str__(self) -> str:
        return without_our_frames(super().__str__())


class Ordered(NamedTuple):
    order: dict[str, Any]
    data: Any


def with_order(spec: Spec, **order: Any) -> Spec:
    return without_seed(spec) | {_KEY: json.dumps(order)}


def answered(answer: Any, *output: Any) -> tuple[Any, ...]:
    """What a stand-in returns. The answer is heard only if the output, where given, is right."""
    return json.dumps(answer), *output


def answer_in(case: Case) -> Any:
    answers = [gate.removeprefix(_ANSWER) for gate in case.gates if gate.startswith(_ANSWER)]
    return json.loads(answers[0]) if answers else None


def without_our_frames(message: str) -> str:
    """A stand-in has the submission's name, so its lines would pass for the author's own."""
    return _FRAME.sub(lambda frame: "" if _OUR_FRAME.search(frame[0]) else frame[0], message)


def steered(problem: Problem) -> Problem:
    reference = problem.files["reference.py"] + _FOOTER.encode()
    return dataclasses.replace(problem, files=problem.files | {"reference.py": reference})


def stand_in(
    problem: Problem, submission: Submission, role: str, *, portable: bool = False
) -> Submission:
    """A submission that wraps the real one in `role`, a function of `kernelcup.tools.stand_ins`.

    It loads the file where it lies, unless it must be `portable` to another machine.
    """
    files, path = dict(submission.files), _STAGED_ENTRY
    if submission.path and not portable:
        path = str(submission.path)
    else:
        files[path] = submission.source.encode()
    if submission.folder and portable:
        neighbours = find_sources(submission, staged_modules(problem)).neighbours
        files |= {name: file.read_bytes() for name, file in neighbours.items()}
    source = (
        "import pathlib; from kernelcup.tools import stand_ins\n"
        f"custom_kernel = stand_ins.{role}(stand_ins.load(str(pathlib.Path(__file__).parent"
        f" / {path!r})))\n"
    )
    return dataclasses.replace(submission, source=source, folder=None, files=files)


def steer_reference(module: dict[str, Any]) -> None:
    """Without an order each function is as it was, since a submission may call it too."""
    generate: Callable[..., Any] = module["generate_input"]
    check: Callable[..., Any] = module["check_implementation"]

    def generate_input(*arguments: Any, **case: Any) -> Any:
        order = case.pop(_KEY, None)
        data = generate(*arguments, **case)
        return data if order is None else Ordered(json.loads(order), data)

    def check_implementation(data: Any, output: Any) -> Any:
        if not isinstance(data, Ordered):
            return check(data, output)
        answer, *outputs = output
        verdict = check(data.data, *outputs) if outputs else ""
        passed = not verdict if isinstance(verdict, str) else verdict[0]
        return (True, "", {_ANSWER + answer: 0.0}) if passed else verdict

    module.update(generate_input=generate_input, check_implementation=check_implementation)

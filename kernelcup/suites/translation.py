"""A problem of another suite, in this judge's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelcup.spec import Spec

STRESSES = {"given": None, "signed": 1.0, "small": 1 / 8, "large": 8.0}
"""The sweep's kinds of input: the suite's own, or those with signs mixed in, times a factor."""

_REFERENCE = """\
from pathlib import Path

from kernelcup.suites.{module} import Task

_task = Task(Path(__file__).parent)
generate_input, ref_kernel, check_implementation = _task.generate, _task.run, _task.check
"""
_ADAPTER = """\
from reference import _task

load_entry = _task.load_entry
"""


@dataclass(frozen=True)
class Translation:
    name: str
    path: Path
    """The problem's own file. Given as an entry it runs the reference, so it is the baseline."""
    task: dict[str, Any]
    files: dict[str, bytes]


def staged_code(module: str) -> dict[str, bytes]:
    """`module` defines `Task`."""
    reference = _REFERENCE.format(module=module)
    return {"reference.py": reference.encode(), "kernelcup_adapter.py": _ADAPTER.encode()}


def task_for(description: str, cases: Sequence[Spec]) -> dict[str, Any]:
    return {
        "description": description,
        "tests": list(cases),
        "benchmarks": list(cases),
        "sweep": [{"stress": name} for name in STRESSES],
        "ranking_by": "geom",
        "allow_reference": True,
        # Their entries often compile an extension when they are imported.
        **dict.fromkeys(("test_timeout", "benchmark_timeout", "ranked_timeout"), 600),
    }

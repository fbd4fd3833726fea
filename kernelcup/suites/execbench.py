"""A SOL-ExecBench or flashinfer-bench problem: a definition, and its workloads in JSON Lines."""

import hashlib
import json
from pathlib import Path
from typing import Any

from kernelcup import imports
from kernelcup.errors import UsageError
from kernelcup.suites.translation import Translation, staged_code, task_for

TASK_FILE = "execbench_problem.json"
_SOURCES = ("random", "scalar", "safetensors", "custom")


def translate(path: Path) -> Translation:
    definition = _parse(imports.read_file(path), "the definition")
    try:
        return _translate(path, definition)
    except KeyError as error:
        raise UsageError(f"the definition or a workload has no key {error}") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"the definition or a workload is malformed ({error})") from None


def _translate(path: Path, definition: dict[str, Any]) -> Translation:
    if definition.get("op_type") == "sampling":
        raise UsageError("its reference draws samples, which no comparison of outputs can check")
    listed, is_flashinfer = _workload_file(path)
    lines = imports.read_file(listed).splitlines() if listed.exists() else []
    workloads = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            record = _parse(line, f"{listed.name}, line {number},")
            workloads.append(record.get("workload", record))
            if slip := _slip_in(workloads[-1], definition):
                raise UsageError(f"{listed.name}, line {number}: {slip}")
    files = staged_code("execbench_task")
    for source in (each for workload in workloads for each in workload["inputs"].values()):
        if source["type"] == "safetensors" and (blob := _find_blob(listed, source["path"])):
            source["staged"] = hashlib.sha256(source["path"].encode()).hexdigest()[:16]
            files[source["staged"]] = files.get(source["staged"]) or imports.read_file(blob)
    problem = {
        **{key: dict(definition[key]) for key in ("axes", "inputs", "outputs")},
        **{key: definition.get(key) for key in ("op_type", "custom_inputs_entrypoint")},
        "reference": definition["reference"],
        "workloads": workloads,
        "is_flashinfer": is_flashinfer,
    }
    files[TASK_FILE] = json.dumps(problem).encode()
    cases = [{"workload": index, **each["axes"]} for index, each in enumerate(workloads)]
    description = f"{definition.get('description') or ''}\n\n```python\n{problem['reference']}\n```"
    return Translation(str(definition["name"]), path, task_for(description, cases), files)


def _slip_in(workload: dict[str, Any], definition: dict[str, Any]) -> str | None:
    """What would otherwise end, without a word, in a random input or a wrong shape."""
    for name, source in workload["inputs"].items():
        if name not in definition["inputs"]:
            return f"the definition has no input {name!r}"
        if source["type"] not in _SOURCES:
            return f"the type of {name!r} is {source['type']!r}, and none of {', '.join(_SOURCES)}"
    for name, size in workload["axes"].items():
        if type(size) is not int or size < 0:
            return f"the axis {name!r} must be a whole number, not {size!r}"
    return None


def _parse(content: bytes, what: str) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{what} is not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise UsageError(f"{what} must be a JSON object")
    return document


def _workload_file(path: Path) -> tuple[Path, bool]:
    """SOL-ExecBench keeps it beside the definition, and flashinfer-bench in a tree of its own."""
    beside = path.with_name("workload.jsonl")
    root = next((folder for folder in path.parents if folder.name == "definitions"), None)
    if beside.exists() or root is None:
        return beside, False
    return (root.with_name("workloads") / path.relative_to(root)).with_suffix(".jsonl"), True


def _find_blob(workloads: Path, written: str) -> Path | None:
    """Its path starts at the data set's root, which is some folder above."""
    return next(filter(Path.is_file, (folder / written for folder in workloads.parents)), None)

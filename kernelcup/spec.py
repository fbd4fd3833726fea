"""A case's parameters, and their one-line form `batch: 3; n: 48; seed: 9`."""

import json
from typing import Any

from kernelcup.errors import UsageError
from kernelcup.yaml_file import MAX_DIGITS, parse_yaml

Spec = dict[str, Any]
"""Keyword arguments of `generate_input`: numbers, strings, booleans, None and lists of them."""

_FORM = "'key: value; key: value'"


def is_spec_value(value: Any, depth: int = 2) -> bool:
    if isinstance(value, list):
        return depth > 0 and len(value) <= 1000 and all(is_spec_value(v, depth - 1) for v in value)
    if isinstance(value, int | float):
        return abs(value) < (10**MAX_DIGITS if isinstance(value, int) else float("inf"))
    return value is None or isinstance(value, str)


def _parse_value(text: str) -> Any:
    # JSON first: it is what `format_spec` writes, and brackets in its strings must stay.
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return parse_yaml(text.replace("(", "[").replace(")", "]"))


def parse_spec(text: str) -> Spec:
    spec: Spec = {}
    for part in filter(str.strip, text.split(";")):
        key, _, written = (piece.strip() for piece in part.partition(":"))
        if not (key.isidentifier() and written):
            raise UsageError(f"{part.strip()!r} in the case is not of the form {_FORM}")
        if key in spec:
            raise UsageError(f"the case gives {key!r} twice")
        try:
            spec[key] = _parse_value(written)
        except UsageError as error:
            cause = str(error).removeprefix("line 1: ")
            cause += f"; write the case as {_FORM}" if ":" in written else ""
            raise UsageError(f"cannot read {key!r} in the case: {cause}") from None
        if isinstance(spec[key], dict):  # As task.yml writes it, with commas.
            raise UsageError(f"{part.strip()!r} in the case is not of the form {_FORM}")
        if not is_spec_value(spec[key]):
            raise UsageError(f"{key!r} in the case must be a number, word, boolean or list")
    if not spec:
        raise UsageError(f"the case is empty; write it as {_FORM}")
    return spec


def format_spec(spec: Spec) -> str:
    """The inverse of `parse_spec`."""

    def written(value: Any) -> str:
        is_word = isinstance(value, str) and value.isidentifier() and _parse_value(value) == value
        return value if is_word else json.dumps(value).replace(";", r"\u003b")

    return "; ".join(f"{key}: {written(value)}" for key, value in spec.items())


def spec_key(spec: Spec) -> str:
    """The same for two specs that differ only in the order of their keys."""
    return json.dumps(spec, sort_keys=True)


def without_seed(spec: Spec) -> Spec:
    return {key: value for key, value in spec.items() if key != "seed"}

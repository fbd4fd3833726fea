"""Turns JSON into frozen dataclasses, checking every value against the field's annotation."""

import dataclasses
import enum
import functools
import reprlib
import types
import typing
from typing import Any, TypeVar

from kernelcup.errors import RecordError

Record = TypeVar("Record")


def to_json(value: Any) -> Any:
    """Plain dicts, lists and scalars, ready for `json.dumps`."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {f.name: to_json(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return value


def from_json(kind: type[Record], value: Any, where: str = "") -> Record:
    """Unknown keys are ignored, so that a record from a later release with more keys is read."""
    return _convert(kind, value, where or kind.__name__.lower())


@functools.cache
def _fields(kind: type) -> list[tuple[str, Any, bool]]:
    hints = typing.get_type_hints(kind)
    return [
        (f.name, hints[f.name], f.default is f.default_factory is dataclasses.MISSING)
        for f in dataclasses.fields(kind)
    ]


def _convert(kind: Any, value: Any, where: str) -> Any:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:  # Only ever `X | None`.
        return None if value is None else _convert(args[0], value, where)
    if origin is tuple and isinstance(value, list):
        return tuple(_convert(args[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _convert(args[1], item, f"{where}.{key}") for key, item in value.items()}
    if kind is float and type(value) in (int, float) and abs(value) < 1e300:
        return float(value)
    if kind is int and type(value) is int and abs(value) < 2**63:
        return value
    if kind in (str, bool) and type(value) is kind:
        return value
    if isinstance(kind, enum.EnumType) and value in [member.value for member in kind]:  # type: ignore[var-annotated]
        return kind(value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        found = {}
        for name, hint, required in _fields(kind):
            if name in value:
                found[name] = _convert(hint, value[name], f"{where}.{name}")
            elif required:
                raise RecordError(f"{where}.{name} is missing")
        return kind(**found)
    wanted = "list" if origin is tuple else (origin or kind).__name__
    raise RecordError(f"{where} is not a valid {wanted}: {reprlib.repr(value)}")

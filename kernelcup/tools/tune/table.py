"""The winners' table. It lives in the submission's own file, so it goes wherever that is sent."""

import ast
import codecs
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kernelcup.entries.sources import parse
from kernelcup.errors import UsageError
from kernelcup.files import replace_file
from kernelcup.submission import Submission
from kernelcup.tuning import Setting

NAME = "TUNED"


def _literal(source: str, file: str) -> ast.expr:
    for statement in parse(source, file).body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if name == NAME and value:
                    return value
    raise UsageError(
        f"{file} has no line `{NAME} = {{}}` for the results; see kernelcup.tuning.Space"
    )


def read_table(source: str, file: str) -> dict[str, dict[str, Setting]]:
    node = _literal(source, file)
    try:
        return {
            device: {label: dict(setting) for label, setting in entries.items()}
            for device, entries in ast.literal_eval(node).items()
        }
    except (ValueError, TypeError, AttributeError):
        raise UsageError(
            f"{file}, line {node.lineno}: {NAME} must be {{}}, or a table that tune wrote"
        ) from None


def with_table(source: str, file: str, table: dict[str, dict[str, Setting]]) -> str:
    node, lines = _literal(source, file), source.encode().split(b"\n")
    assert node.end_lineno
    before = b"\n".join([*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]])
    after = b"\n".join(
        [lines[node.end_lineno - 1][node.end_col_offset :], *lines[node.end_lineno :]]
    )
    return before.decode() + _written(table) + after.decode()


def _written(table: dict[str, dict[str, Setting]]) -> str:
    rows = []
    for device, entries in table.items():
        rows.append(f"    {_value(device)}: {{\n")
        for label, setting in entries.items():
            pairs = ", ".join(f"{_value(name)}: {_value(value)}" for name, value in setting.items())
            rows.append(f"        {_value(label)}: {{{pairs}}},\n")
        rows.append("    },\n")
    return f"{{\n{''.join(rows)}}}" if rows else "{}"


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def save_table(source: Path, target: Path, winners: Iterable[tuple[str, str, Setting]]) -> None:
    """Adds (device, label, setting) rows to the file as it is now, with its own line ends."""
    text = Submission.read(source).source
    table = read_table(text, source.name)
    for device, label, setting in winners:
        table.setdefault(device, {})[label] = setting
    text, original = with_table(text, source.name, table), source.read_bytes()
    text = text.replace("\n", "\r\n") if b"\r\n" in original else text
    replace_file(target, "\ufeff" * original.startswith(codecs.BOM_UTF8) + text)

"""Reading the YAML that people write by hand: a task.yml, a competition file, a case's values."""

import difflib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

import yaml
from yaml.composer import Composer

from kernelcup.errors import UsageError

MAX_DIGITS = 100
_MAX_BYTES = 1_000_000
_MAX_VALUES = 50_000
_TAG = "tag:yaml.org,2002:"

# YAML 1.1, which PyYAML follows, reads 0512 as octal, 2:4 in base 60, 1e-3 as a word and some
# deadlines as dates. These are the only plain scalars that are not strings here.
_PLAIN = {
    "null": r"~|null|Null|NULL|",
    "bool": r"[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF",
    "int": r"[-+]?(\d[\d_]*|0x[\da-fA-F_]+|0o[0-7_]+|0b[01_]+)",
    "float": r"[-+]?((\d[\d_]*(\.[\d_]*)?|\.\d[\d_]*)([eE][-+]?\d+)?|(?i:\.inf|\.nan))",
    "merge": r"<<",
}


class _Resolver(yaml.resolver.BaseResolver):
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(rf"({form})\Z", re.ASCII)) for name, form in _PLAIN.items()]
    }


class _Dumper(_Resolver, yaml.SafeDumper):
    """Quotes the strings that `_Loader` would take for something else."""


class _Loader(_Resolver, Composer, yaml.CSafeLoader):
    """libyaml's parser, which is quick enough to reach any limit at once, with checks on top."""

    def __init__(self, text: str | bytes) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._values = self._characters = 0
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        """An alias counts as all that it stands for, so ten lines cannot make a billion values."""
        event, before = self.peek_event(), (self._values, self._characters)
        node = super().compose_node(parent, index)
        assert node
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1
            self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            self._sizes[node] = self._values - before[0], self._characters - before[1]
        elif node in self._sizes:
            self._values += self._sizes[node][0]
            self._characters += self._sizes[node][1]
        else:
            raise _refusal(event, "an alias stands inside its own anchor")
        if self._values > _MAX_VALUES or self._characters > _MAX_BYTES:
            raise _refusal(
                event, f"over the limit of {_MAX_VALUES:,} values or 1 MB, aliases included"
            )
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep the last of two equal keys, and so drop cases without a word."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.tag in (_TAG + "bool", _TAG + "null"):
                key.tag = _TAG + "str"  # A key named `on` is not True.
            name = key.value if key.tag == _TAG + "merge" else self.construct_object(key)
            if name in seen:
                raise _refusal(key, f"the key {key.value!r} comes twice")
            seen.add(name)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind not in ("null", "bool", "int", "float", "str", "seq", "map"):
            raise _refusal(node, f"the tag {kind!r} is not supported")
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):
            raise _refusal(node, f"{node.value!r:.40} is not a valid {kind}") from None


def _integer(loader: _Loader, node: Any) -> int:
    text = loader.construct_scalar(node).replace("_", "")
    if len(text) > MAX_DIGITS:
        raise _refusal(node, f"a number is over the limit of {MAX_DIGITS} digits")
    return int(text, 10 if text.lstrip("+-").isdecimal() else 0)


_Loader.add_constructor(_TAG + "int", _integer)


def _refusal(place: Any, cause: str) -> UsageError:
    return UsageError(f"line {place.start_mark.line + 1}: {cause}")


def parse_yaml(text: str | bytes) -> Any:
    """Gives only what JSON has: dates stay strings. Raises `UsageError` with the cause."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        assert error.problem_mark
        lines = (text if isinstance(text, str) else text.decode(errors="replace")).splitlines()
        line = min(error.problem_mark.line + 1, len(lines))  # The end is past the last.
        # A key's fault shows only at the next token. repr() shows tabs and no-break spaces.
        start = min((error.context_mark or error.problem_mark).line + 1, line)
        blamed = start if "key" in (error.context or "") else line
        cause = f"not valid YAML ({error.problem}) in {lines[blamed - 1][:60]!r}"
        raise UsageError(f"line {blamed}: {cause}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise UsageError(f"not valid YAML in UTF-8 ({str(error).splitlines()[0]})") from None
    except RecursionError:
        raise UsageError("nested too deeply") from None


def read_yaml(path: Path) -> Any:
    """Raises `UsageError` with the cause, which the caller puts behind the file's name."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(error.strerror) from None
    if len(content) > _MAX_BYTES:
        raise UsageError("over the limit of 1 MB")
    return parse_yaml(content)


def known_keys(document: Any, where: str, keys: Collection[str]) -> dict[str, Any]:
    """A mapping under its keys in lower case, less those with no value or that start with `x-`.

    Any other key is refused, as is one that comes twice: either would be lost without a word.
    """
    if not isinstance(document, dict):
        raise UsageError(f"{where} must be a mapping with keys among: {', '.join(keys)}")
    found: dict[str, Any] = {}
    for written, value in document.items():
        if (key := str(written).lower()) in found:
            raise UsageError(f"{where} has the key {key!r} twice, in different letter case")
        if key in keys:
            found[key] = value
        elif not key.startswith("x-"):
            meant = difflib.get_close_matches(key[:100], keys, n=1)
            advice = f"is {meant[0]!r} meant?" if meant else f"known are: {', '.join(keys)}"
            raise UsageError(f"{where} has the unknown key {key[:100]!r}; {advice}")
    return {key: value for key, value in found.items() if value is not None}


def to_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)

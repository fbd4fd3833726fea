"""Reading the YAML that people write by hand: a task.yml, a competition file, a case's values."""

import re
from pathlib import Path
from typing import Any

import yaml

from kernelcup.errors import UsageError

_MAX_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep the last of two equal keys, and so drop cases without a word."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"the key {key.value!r} comes twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader` would take for numbers."""


# YAML 1.1 takes 1e-3 and 1.0e3 for strings.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789"
    )


def parse_yaml(text: str | bytes) -> Any:
    return yaml.load(text, _Loader)


def read_yaml(path: Path) -> Any:
    """Raises `UsageError` with the cause, which the caller puts behind the file's name."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError("over the limit of 1 MB")
        return parse_yaml(path.read_bytes())
    except OSError as error:
        raise UsageError(error.strerror) from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UsageError(f"{line}not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"not valid YAML ({error})") from None


def to_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)

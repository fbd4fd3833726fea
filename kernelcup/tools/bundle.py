"""Packs a submission and the files that it uses into one, which stays readable text."""

import hashlib
import io
import itertools
import re
import string
import tokenize
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kernelcup.entries.sources import PACKAGE, find_sources
from kernelcup.errors import UsageError
from kernelcup.submission import MAX_SOURCE_BYTES, Submission

MARK = "Written by `kernelcup bundle`"
_TEMPLATE = Path(__file__).with_name("templates") / "bundle.txt"


@dataclass(frozen=True)
class Bundle:
    text: str
    files: tuple[str, ...]
    packages: tuple[str, ...]
    """What it imports and does not hold."""


def bundle(submission: Submission, provided: Collection[str]) -> Bundle:
    if submission.is_cuda:
        raise UsageError("only a Python entry is bundled; `submit` sends a .cu with its headers")
    sources = find_sources(submission, provided)
    texts = {name: Submission.read(path).source for name, path in sources.files.items()}
    digest = hashlib.sha256(repr((texts, submission.source)).encode()).hexdigest()[:8]
    # Under its own name the library would give way to a kernelcup that is imported already.
    package, entry = f"{PACKAGE}_{digest}", f"entry_{digest}"
    items = []
    for name, text in {f"{entry}.py": submission.source, **texts}.items():
        stored = re.sub(f"^{PACKAGE}/", f"{package}/", name)
        content = _renamed(text, package) if name.endswith(".py") else text
        items.append(f"{stored!r}: {_literal(content)},\n")
    directives = re.findall(r"(?im)^[ \t]*#[ \t]*!POPCORN\b.*\n", submission.source)
    text = string.Template(_TEMPLATE.read_text()).substitute(
        directives="".join(line.lstrip() for line in directives), files="".join(items), entry=entry
    )
    if (size := len(text.encode())) > MAX_SOURCE_BYTES:
        largest = max(texts, key=lambda name: len(texts[name]), default=submission.name)
        raise UsageError(
            f"the bundle would be {size / 1e6:.2f} MB, and boards take 1 MB; "
            f"its largest file is {largest}"
        )
    return Bundle(text, (submission.name, *texts), tuple(sorted(sources.packages)))


def _renamed(source: str, package: str) -> str:
    lines = source.split("\n")
    tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    for before, token in reversed(list(itertools.pairwise(tokens))):
        if (token.type, token.string) == (tokenize.NAME, PACKAGE) and before.string != ".":
            (row, start), (_, end) = token.start, token.end
            lines[row - 1] = lines[row - 1][:start] + package + lines[row - 1][end:]
    return "\n".join(lines)


def _literal(text: str) -> str:
    escaped = re.sub(r"\\|'(?='|\Z)", r"\\\g<0>", text).replace("\0", r"\x00")
    return f"'''\\\n{escaped}'''"

"""Finds entries of different users whose code is the same but for comments, layout and names."""

import collections
import hashlib
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass

from kernelcup import handout
from kernelcup.board.store import Store
from kernelcup.server.competition import Competition
from kernelcup.submission import Submission

# An unclosed string or comment runs to the end, so that no text is scanned twice.
_PYTHON = re.compile(
    r"""\#[^\n]*
      | [rRbBfFuU]{0,2}(?P<quote>\"{3}|'{3}|["'])(?P<text>(?:\\.|(?!(?P=quote)).)*+)(?P=quote)?
      | (?P<library>(?:torch|triton|tl)(?:\.\w+)+)
      | \w+ | \S""",
    re.DOTALL | re.VERBOSE,
)
_CUDA = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)|(\w+|\S)", re.DOTALL)
_KEYWORDS = {*keyword.kwlist, "do", "switch", "struct", "template"}
_BEFORE_A_VALUE = {*"=([{,+%\\", "return"}


@dataclass(frozen=True)
class Copy:
    id: int
    user: str
    file: str
    submitted: str


@dataclass(frozen=True)
class Match:
    problem: str
    entries: tuple[Copy, ...]
    """Each user's first with that code, the earliest first."""


def fingerprint(submission: Submission) -> str:
    tokens = _cuda_tokens if submission.is_cuda else _python_tokens
    digest = hashlib.sha256(" ".join(tokens(submission.source)).encode())
    others = [
        " ".join((_python_tokens if path.endswith(".py") else _cuda_tokens)(data.decode("latin-1")))
        for path, data in submission.files.items()
    ]
    digest.update("\n".join(sorted(others)).encode())
    return digest.hexdigest()


def remember(store: Store, fingerprints: dict[int, str]) -> None:
    with store.database.write() as db:
        query = "REPLACE INTO fingerprints SELECT id, ? FROM submissions WHERE id = ?"
        db.executemany(query, [(value, entry_id) for entry_id, value in fingerprints.items()])


def matches(store: Store, competition: Competition) -> list[Match]:
    """The starter, which everyone was given, is left out."""
    with store.database.read() as db:
        query = """SELECT id FROM submissions WHERE source_sha256 IN (SELECT sha256 FROM blobs)
                   AND id NOT IN (SELECT submission_id FROM fingerprints)"""
        missing = store.entries([row[0] for row in db.execute(query)])
        found = {entry.id: fingerprint(store.submission(entry)) for entry in missing}
    remember(store, found)
    starters = {
        fingerprint(Submission("", handout.starter_source(hosted.problem.for_uploads())))
        for hosted in competition.problems
    }
    groups = collections.defaultdict(list)
    with store.database.read() as db:
        query = """SELECT problem, sha256, min(id), user, file, submitted
                   FROM submissions JOIN fingerprints ON submission_id = id
                   GROUP BY problem, sha256, user ORDER BY min(id)"""
        for problem, value, *entry in db.execute(query):
            if value not in starters:
                groups[problem, value].append(Copy(*entry))
    return [Match(key[0], tuple(entries)) for key, entries in groups.items() if len(entries) > 1]


def _python_tokens(source: str) -> Iterator[str]:
    """A string is read as CUDA, which is what the long ones hold. Docstrings are comments."""
    previous = ""
    for found in _PYTHON.finditer(source):
        if found[0].startswith("#"):
            continue
        if not found["quote"]:
            yield found["library"] or _unnamed(found[0])
        elif len(found["quote"]) == 1 or previous in _BEFORE_A_VALUE:
            yield from _cuda_tokens(found["text"])
        previous = found[0]


def _cuda_tokens(source: str) -> Iterator[str]:
    return (_unnamed(token) for token in _CUDA.findall(source) if token)


def _unnamed(token: str) -> str:
    return "name" if token.isidentifier() and token not in _KEYWORDS else token

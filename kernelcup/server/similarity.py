"""Finds entries of different users that share most of their code.

An entry is a set of statements, each without its comments, layout and names. Unlike a hash of the
whole text, that survives statements that are added, dropped or moved.
"""

import collections
import hashlib
import keyword
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kernelcup import handout
from kernelcup.board.store import Store
from kernelcup.server.competition import Competition
from kernelcup.submission import Submission

# Two entries match if they share this much of the shorter one's tokens ...
_OF_SHORTER = 0.8
# ... and either of these, since a few short statements turn up in any long file.
_OF_LONGER, _ENOUGH_TOKENS = 0.5, 100

Fingerprint = frozenset[int]
"""For each statement, a hash above 16 bits that count its tokens."""
_MAX_TOKENS = 0xFFFF
_END = "\n"  # of a statement, among tokens

# An unclosed string or comment runs to the end, so that no text is scanned twice.
_PYTHON = re.compile(
    r"""\#[^\n]*
      | [rRbBfFuU]{0,2}(?P<quote>\"{3}|'{3}|["'])(?P<text>(?:\\.|(?!(?P=quote)).)*+)(?P=quote)?
      | (?P<library>(?:torch|triton|tl)(?:\.\w+)+)
      | \\\r?\n | \w+ | \S | \n""",
    re.DOTALL | re.VERBOSE,
)
_CUDA = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)|(\w+|\S)", re.DOTALL)
_KEYWORDS = {*keyword.kwlist, "do", "switch", "struct", "template"}
_BEFORE_A_VALUE = {*"=([{,+%", "return"}


@dataclass(frozen=True)
class Copy:
    id: int
    user: str
    file: str
    submitted: str
    share: float = 1.0
    """Of the shorter one's tokens, what it has in common with the first entry of its match."""


@dataclass(frozen=True)
class Match:
    problem: str
    entries: tuple[Copy, ...]
    """An entry, then each other user's first that resembles it."""


def fingerprint(submission: Submission) -> Fingerprint:
    sources = [(submission.source, not submission.is_cuda)]
    sources += [(data.decode("latin-1"), p.endswith(".py")) for p, data in submission.files.items()]
    counts: collections.Counter[str] = collections.Counter()
    for source, is_python in sources:
        tokens = _python_tokens(source) if is_python else _cuda_tokens(source)
        counts.update(filter(None, map(str.strip, " ".join(tokens).split(_END))))
    return frozenset(
        int.from_bytes(hashlib.blake2b(f"{repeat} {statement}".encode(), digest_size=6).digest())
        << 16
        | min(statement.count(" ") + 1, _MAX_TOKENS)
        for statement, count in counts.items()
        for repeat in range(count)
    )


def remember(store: Store, fingerprints: dict[int, Fingerprint]) -> None:
    rows = [(struct.pack(f"<{len(each)}Q", *each), key) for key, each in fingerprints.items()]
    with store.database.write() as db:
        db.executemany("REPLACE INTO fingerprints SELECT id, ? FROM submissions WHERE id = ?", rows)


def matches(store: Store, competition: Competition) -> list[Match]:
    """The starter's statements, which everyone was given, do not count."""
    with store.database.read() as db:
        query = """SELECT id FROM submissions WHERE source_sha256 IN (SELECT sha256 FROM blobs)
                   AND id NOT IN (SELECT submission_id FROM fingerprints)"""
        missing = store.entries([row[0] for row in db.execute(query)])
        found = {entry.id: fingerprint(store.submission(entry)) for entry in missing}
    remember(store, found)
    starters = {
        hosted.name: fingerprint(
            Submission("", handout.starter_source(hosted.problem.for_uploads()))
        )
        for hosted in competition.problems
    }
    problems: dict[str, dict[Copy, Fingerprint]] = collections.defaultdict(dict)
    with store.database.read() as db:
        query = """SELECT problem, statements, id, user, file, submitted
                   FROM submissions JOIN fingerprints ON submission_id = id ORDER BY id"""
        for problem, packed, *entry in db.execute(query):
            code = frozenset(struct.unpack(f"<{len(packed) // 8}Q", packed))
            problems[problem][Copy(*entry)] = code.difference(starters.get(problem, ()))
    return [Match(name, group) for name, entries in problems.items() for group in groups(entries)]


def groups(entries: dict[Copy, Fingerprint]) -> list[tuple[Copy, ...]]:
    """Puts each entry, in the order of their arrival, under the one that it most resembles."""
    listed, codes = list(entries), list(entries.values())
    index, sizes = _Index(codes), list(map(_size, codes))
    sent: dict[str, set[int]] = collections.defaultdict(set)
    copies: dict[Copy, dict[str, Copy]] = collections.defaultdict(dict)
    for place, (entry, code) in enumerate(entries.items()):
        # What a user has sent before is their own, or was reported then.
        if not (new := code - sent[entry.user]):
            continue
        sent[entry.user] |= new
        most = 0
        for other in sorted(index.add(place, code)):
            shorter, longer = sorted((sizes[place], sizes[other]))
            least = max(_OF_SHORTER * shorter, min(_OF_LONGER * longer, _ENOUGH_TOKENS), most + 1)
            if not new.isdisjoint(codes[other]) and (shared := _size(code & codes[other])) >= least:
                most, original, share = shared, listed[other], shared / shorter
        if most:
            copies[original].setdefault(entry.user, replace(entry, share=share))
    return [(original, *each.values()) for original, each in copies.items()]


class _Index:
    """Narrows down what may match, so that thousands of entries need not be compared in pairs.

    Of two that match, the longer has one of the statements in the rarest fifth of the shorter.
    """

    def __init__(self, codes: Iterable[Fingerprint]) -> None:
        self._frequency = collections.Counter(each for code in codes for each in code)
        self._having: dict[int, list[int]] = collections.defaultdict(list)
        self._having_as_rare: dict[int, list[int]] = collections.defaultdict(list)

    def add(self, entry: int, code: Fingerprint) -> set[int]:
        """Returns the earlier entries that may match it."""
        found: set[int] = set()
        left, least = _size(code), _OF_SHORTER * _size(code)
        for statement in sorted(code, key=self._frequency.__getitem__):
            if self._frequency[statement] > 1:
                found.update(self._having_as_rare[statement])
                if left >= least:
                    found.update(self._having[statement])
                    self._having_as_rare[statement].append(entry)
                self._having[statement].append(entry)
            left -= statement & _MAX_TOKENS
        return found


def _size(code: Fingerprint) -> int:
    return sum(statement & _MAX_TOKENS for statement in code)


def _python_tokens(source: str) -> Iterator[str]:
    """A string is read as CUDA, which is what the long ones hold. Docstrings are comments."""
    previous, depth = "", 0
    for found in _PYTHON.finditer(source):
        token = found[0]
        if token[0] in "#\\" or (token == "\n" and depth):
            continue
        depth = max(0, depth + (token in ("(", "[", "{")) - (token in (")", "]", "}")))
        if token in ("\n", ";", ":") and not depth:
            yield _END
        elif not found["quote"]:
            yield found["library"] or _unnamed(token)
        elif len(found["quote"]) == 1 or previous in _BEFORE_A_VALUE:
            yield from _cuda_tokens(found["text"])
        previous = token


def _cuda_tokens(source: str) -> Iterator[str]:
    for token in filter(None, _CUDA.findall(source)):
        yield _END if token in (";", "{", "}") else _unnamed(token)


def _unnamed(token: str) -> str:
    return "name" if token.isidentifier() and token not in _KEYWORDS else token

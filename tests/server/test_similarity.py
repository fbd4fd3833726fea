"""Entries that share most of their code."""

import itertools
import json
import random

import pytest

from kernelcup.server.similarity import Copy, fingerprint, groups
from kernelcup.submission import Submission
from tests.board.support import cli
from tests.server.support import accepted

ORIGINAL = '''\
import torch

CUDA = """
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
"""

def custom_kernel(data):
    out = torch.add(data, data)
    return out
'''


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("out", "result", True),
        ("return out", "return   out  # it's mine\n\n", True),
        ("(data):", '(data):\n    """All my own."""', True),
        ("twice(float* x) { x[", "dbl(float *p) {  /* new */ // work\n p[", True),
        ("add(data, data)\n    return", "add(\n        data,\n        data); return", True),
        ("out = torch", "out = \\\n        torch", True),
        ("*= 2", "+= 2", False),
        ("*= 2", "*= 3", False),
        ("torch.add", "torch.mul", False),
    ],
)
def test_only_comments_names_and_layout_are_ignored(old, new, is_same):
    sources = (ORIGINAL, ORIGINAL.replace(old, new))
    assert sources[0] != sources[1]
    first, second = (fingerprint(Submission("a.py", source)) for source in sources)
    assert (first == second) == is_same


def grouped(*uploads):
    """The places of the uploads in each match. Each is a user, and a source or a fingerprint."""
    entries = {
        Copy(place, user, "", ""): code
        if isinstance(code, frozenset)
        else fingerprint(Submission("a.py", code))
        for place, (user, code) in enumerate(uploads)
    }
    return [[each.id for each in group] for group in groups(entries)]


@pytest.mark.parametrize(
    ("old", "new", "is_found"),
    [
        ("    return", "    unused = 1\n    return", True),
        ("import torch", "import torch\nimport os.path", True),
        ("2; }", "2; __syncthreads(); }", True),
        ("import torch\n", "", True),
        ("    return out", "    return out.clone()", True),
        (ORIGINAL, "".join(reversed(ORIGINAL.partition("def custom"))), True),
        ("x[threadIdx.x] *= 2", "for (int i = 0; i < 9; ++i) x[i] += x[i]", False),
        (ORIGINAL, "import torch\ndef custom_kernel(data): return 2 * data", False),
    ],
)
def test_a_few_statements_added_dropped_or_moved_hide_no_copy(old, new, is_found):
    assert old in ORIGINAL
    changed = ORIGINAL.replace(old, new)
    for sources in ((ORIGINAL, changed), (changed, ORIGINAL)):
        assert grouped(*zip(("ann", "bob"), sources, strict=True)) == [[0, 1]] * is_found


def program(first, count=30):
    return "".join(f"x = y * {n}\n" for n in range(first, first + count))


def test_a_copy_is_found_amid_its_users_own_code_and_its_author_is_not_accused():
    own, theirs = program(100, 90), program(0)
    assert grouped(
        ("bob", own),
        ("ann", theirs),
        ("bob", own + theirs),
        ("ann", theirs + program(50, 1)),
        ("bob", own + theirs + program(60, 1)),
    ) == [[1, 2]]


def test_the_index_misses_no_pair_that_matches():
    draw, found = random.Random(0), 0
    statements = [n << 16 | draw.randint(1, 30) for n in range(12)]
    codes = [frozenset(draw.sample(statements, draw.randint(1, 12))) for _ in range(40)]
    for a, b in itertools.permutations(codes, 2):
        shared, shorter, longer = sorted(sum(n & 0xFFFF for n in code) for code in (a & b, a, b))
        is_match = shared >= 0.8 * shorter and shared >= min(longer / 2, 100)
        # A later entry changes which statements are rare.
        listed = grouped(("ann", a), ("bob", b), ("cy", draw.choice(codes)))
        assert any(group[:2] == [0, 1] for group in listed) == is_match
        found += is_match
    assert 100 < found < 1000


def test_copies_are_listed_but_not_the_starter_or_a_teams_own(site):
    starter = site.anyone.get("/problems/double/submission.py").text
    cy, dee = site.join("cy", team="red"), site.join("dee", team="red")
    for client, source in [
        (site.bob, ORIGINAL),
        (site.ann, ORIGINAL.replace("out", "y") + "print(1)"),
        (site.ann, starter),
        (site.bob, starter + "pass"),
        *[(client, "ours = 1") for client in (cy, dee)],
    ]:
        accepted(client, source)
    (match,) = json.loads(cli("admin", "similar", "--json").stdout)
    assert [(each["user"], each["id"]) for each in match["entries"]] == [("bob", 1), ("ann", 2)]
    assert match["entries"][1]["share"] == 1
    assert "2 by ann" in cli("admin", "similar").stdout
    assert "/compare?a=1&amp;b=2" in site.boss.get("/admin/similar").text

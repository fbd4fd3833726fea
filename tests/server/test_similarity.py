"""Entries whose code is the same but for comments and names."""

import json

import pytest

from kernelcup.server.similarity import fingerprint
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


def test_copies_are_listed_but_not_the_starter_or_a_teams_own(site):
    starter = site.anyone.get("/problems/double/submission.py").text
    cy, dee = site.join("cy", team="red"), site.join("dee", team="red")
    for client, source in [
        (site.bob, ORIGINAL),
        (site.ann, ORIGINAL.replace("out", "y")),
        *[(client, starter) for client in (site.ann, site.bob)],
        *[(client, "ours = 1") for client in (cy, dee)],
    ]:
        accepted(client, source)
    (match,) = json.loads(cli("admin", "similar", "--json").stdout)
    assert [(each["user"], each["id"]) for each in match["entries"]] == [("bob", 1), ("ann", 2)]
    assert "/compare?a=1&amp;b=2" in site.boss.get("/admin/similar").text

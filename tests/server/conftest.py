import contextlib

import pytest

from tests.board.fixtures import home, problem  # noqa: F401
from tests.server.support import Site


@pytest.fixture
def site(home, problem):  # noqa: F811
    with contextlib.closing(Site(home, problem)) as running:
        yield running

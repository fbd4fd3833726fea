import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.board.fixtures import home, problem, store  # noqa: F401
from tests.server.support import Site, WebServer

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="session")
def web_server():
    with contextlib.closing(WebServer()) as running:
        yield running


@pytest.fixture
def site(web_server, home, problem):  # noqa: F811
    with contextlib.closing(Site(web_server, home, problem)) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium: `apt-get install chromium`")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[*_QUIET, only_loopback])

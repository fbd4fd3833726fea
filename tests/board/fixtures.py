"""Fixtures that the board's and the server's tests share."""

import pytest

from kernelcup.board.store import Store
from kernelcup.problem import load_problem
from tests.board.support import write_problem


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELCUP_HOME", str(tmp_path / "home"))
    for name in ("KERNELCUP_TOKEN", "KERNELCUP_USER", "KERNELCUP_BROKER", "POPCORN_API_URL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture
def problem(tmp_path):
    return load_problem(write_problem(tmp_path / "double"))


@pytest.fixture
def store(home):
    return Store(home)

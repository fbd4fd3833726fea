import os
from unittest import mock

import pytest

from tests.judge.support import judge_in_this_process
from tests.tools.support import write_double


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    judge_in_this_process(monkeypatch)
    with mock.patch.dict(os.environ, KERNELCUP_HOME=str(tmp_path / "home")):
        yield


@pytest.fixture
def double(tmp_path):
    return write_double(tmp_path)

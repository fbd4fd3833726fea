import contextlib
import os
import stat
import tempfile
from pathlib import Path

import pytest

from kernelcup.board.database import FILE_NAME, StoreError
from kernelcup.board.store import Store
from tests.board.support import add

TEAM = 54321


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(home):
    """Of the file, its log and its shared memory."""
    return [mode(path) for path in home.iterdir()]


def test_a_new_store_and_its_backup_are_private(home, store, tmp_path):
    store.database.backup(tmp_path / "copy.db")
    assert (mode(home), modes(home), mode(tmp_path / "copy.db")) == (0o700, [0o600] * 3, 0o600)


@pytest.mark.parametrize(
    ("folder", "before", "after"),
    [
        (0o755, None, 0o600),
        (0o775, None, 0o660),
        (0o1777, None, 0o600),
        (0o755, 0o644, 0o600),
        (0o775, 0o644, 0o660),
        (0o1777, 0o664, 0o660),
        (0o777, 0o666, 0o666),
        (0o755, 0o640, 0o640),
    ],
)
def test_a_store_is_open_to_the_folders_team_and_to_nobody_else(home, folder, before, after):
    home.mkdir()
    home.chmod(folder)
    if before:
        (home / FILE_NAME).touch()
        (home / FILE_NAME).chmod(before)
    store = Store(home)
    assert (store.entry_ids(), modes(home)) == ([], [after] * 3)


@contextlib.contextmanager
def acting_as(user, groups):
    own_groups = os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(own_groups)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_a_team_shares_a_folder_that_is_only_group_writable(problem):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        os.chown(home, 0, TEAM)
        home.chmod(0o775)
        with acting_as(60001, [TEAM]):
            first = Store(home)
            add(first, problem, "ann", 1e-3)
        assert [path.stat().st_gid for path in home.iterdir()] == [TEAM] * 3
        with acting_as(60002, [TEAM]):
            add(Store(home), problem, "bob", 1e-3)
        assert first.entry_ids() == [1, 2]
        with acting_as(60003, []), pytest.raises(StoreError, match="cannot be opened"):
            Store(home)

"""pip keeps whatever it finds installed, unless a requirement rules that version out."""

import tomllib

from tests.board.support import ROOT


def test_everything_that_users_install_has_a_lowest_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    wanted = [each for group in (project["dependencies"], *extras) for each in group]
    assert [each for each in wanted if ">=" not in each] == []

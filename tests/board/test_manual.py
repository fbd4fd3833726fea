"""Runs what docs/leaderboard.md shows, as far as it needs no judge; test_submit.py has the rest."""

import re
import shlex

from tests.board.support import ROOT, add, cli


def test_the_commands_in_the_manual_work(store, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add(store, problem, "ann", 2e-3), add(store, problem, "ann", 1e-3)
    shown = re.findall(r"^kernelcup (.+)$", (ROOT / "docs" / "leaderboard.md").read_text(), re.M)
    commands = [line for line in shown if "v1.py" not in line]
    assert len(commands) > 10
    assert [line for line in commands if cli(*shlex.split(line)).exit_code] == []
    for name in ("ratio.svg", "history.png", "results.csv", "store.json"):
        assert (tmp_path / name).stat().st_size

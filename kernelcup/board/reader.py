"""What `board`, `show` and `compare` read, from the local store or from a server."""

import dataclasses
from pathlib import Path
from typing import Protocol

from kernelcup import shipped
from kernelcup.board import ranking
from kernelcup.board.model import Board, Details, Entry, Standings
from kernelcup.board.store import Store
from kernelcup.errors import ProblemError
from kernelcup.problem import Problem, load_problem
from kernelcup.result import Timer


class Reader(Protocol):
    def standings(self, problem: str | None, *, every: bool, limit: int | None) -> list[Standings]:
        """The current version's boards, one for each kind of device; with None, all problems'."""

    def history(self, problem: str | None, user: str | None, limit: int) -> list[Standings]:
        """The newest `limit` entries of each of those boards, or all for 0, oldest first."""

    def details(self, entry_id: int) -> Details: ...

    def source(self, entry: Entry) -> str: ...

    def file(self, entry: Entry, path: str) -> bytes: ...


class StoreReader:
    def __init__(
        self, store: Store, version: str | None = None, timer: Timer | None = None
    ) -> None:
        """`version` is one to show in place of the current; `any` shows the newest stored."""
        self.store, self._version, self._timer = store, version, timer

    def standings(self, problem: str | None, *, every: bool, limit: int | None) -> list[Standings]:
        with self.store.database.read():
            return [
                ranking.standings(self.store, board, every=every, limit=limit)
                for board in self.boards(problem)[0]
            ]

    def history(self, problem: str | None, user: str | None, limit: int) -> list[Standings]:
        name = user and self.store.stored_user(user)
        return [
            Standings(board, tuple(rows), len(rows))
            for board in self.boards(problem)[0]
            if (rows := ranking.history(self.store, board, name, limit or -1))
        ]

    def details(self, entry_id: int) -> Details:
        with self.store.database.read():
            entry = self.store.entry(entry_id, secrets=True)
            return Details(entry, ranking.placing(self.store, entry_id))

    def source(self, entry: Entry) -> str:
        return self.store.source(entry)

    def file(self, entry: Entry, path: str) -> bytes:
        return self.store.file(entry, path)

    def boards(self, wanted: str | None) -> tuple[list[Board], list[Board]]:
        """The boards of the version in force, and those of other versions or timers."""
        stored = ranking.boards(self.store, replaced=True)
        shown = (
            [b for b in stored if b.timer is self._timer]
            if self._timer
            else ranking.boards(self.store)
        )
        current: list[Board] = []
        others: list[Board] = []
        for each in [wanted] if wanted else dict.fromkeys(board.problem for board in stored):
            name, version = self._identify(each, stored)
            for board in stored:
                if board.problem == name:
                    is_current = board in shown and board.version.startswith(version)
                    (current if is_current else others).append(board)
        return current, others

    def problem_name(self, wanted: str) -> str:
        return self._identify(wanted, ranking.boards(self.store))[0]

    def _identify(self, wanted: str, stored: list[Board]) -> tuple[str, str]:
        """A problem whose folder is gone, or was never here, is known by its newest board."""
        try:
            problem = find_problem(self.store, wanted)
            name, version = problem.name, problem.version
        except ProblemError:
            known = [board for board in stored if board.problem.lower() == wanted.lower()]
            if not known:
                raise
            name, version = known[-1].problem, known[-1].version
        if self._version == "any":
            return name, next((b.version for b in reversed(stored) if b.problem == name), version)
        return name, self._version or version


def find_problem(store: Store, wanted: str) -> Problem:
    """A built-in name, a folder, or the name of a folder that the store has had an entry for."""
    is_known = wanted.lower() in shipped.problem_names() or (Path(wanted) / "task.yml").is_file()
    if is_known or not (seen := store.problem_folder(wanted)):
        return load_problem(wanted)
    return dataclasses.replace(load_problem(seen[1]), name=seen[0])

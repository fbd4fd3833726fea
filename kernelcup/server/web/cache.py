"""Keeps rendered boards until they change."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable

from fastapi.concurrency import run_in_threadpool

from kernelcup.board.database import Database

_MAX_BYTES = 32_000_000
_MAX_ITEMS = 1000


class BoardCache:
    """For the event loop only. A hit costs one small query, and no thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._items: OrderedDict[Hashable, tuple[int, bytes]] = OrderedDict()
        # Held while rendering, so that a change is rendered once however many are reading.
        self._lock = asyncio.Lock()

    async def get(self, key: Hashable, render: Callable[[], str]) -> bytes:
        revision = self._revision()
        if (content := self._fresh(key, revision)) is not None:
            return content
        async with self._lock:
            if (content := self._fresh(key, revision)) is not None:
                return content
            self._items[key] = rendered = await run_in_threadpool(self._render, render)
            self._items.move_to_end(key)
            while len(self._items) > _MAX_ITEMS or self._size() > _MAX_BYTES:
                self._items.popitem(last=False)
            return rendered[1]

    def _fresh(self, key: Hashable, revision: int) -> bytes | None:
        held = self._items.get(key)
        return held[1] if held and held[0] >= revision else None

    def _render(self, render: Callable[[], str]) -> tuple[int, bytes]:
        with self._database.read():
            return self._revision(), render().encode()

    def _revision(self) -> int:
        """Other processes write too, so the store is asked. In WAL mode that never waits."""
        with self._database.read() as db:
            return db.execute("SELECT coalesce(sum(revision), 0) FROM boards").fetchone()[0]

    def _size(self) -> int:
        return sum(len(content) for _, content in self._items.values())

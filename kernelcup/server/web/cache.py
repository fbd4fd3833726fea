"""Keeps rendered boards until they change."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from fastapi.concurrency import run_in_threadpool

from kernelcup.board.database import Database

_MAX_BYTES = 32_000_000
_MAX_ITEMS = 1000
_MAX_STALE_S = 1


@dataclass
class _Item:
    revision: int
    content: bytes
    fresh_at: float
    """When it was last known to be current."""
    is_refreshing: bool = False


class BoardCache:
    """For the event loop only. A hit costs one small query, and no thread.

    Stale while revalidate: the first reader after a change waits for the new copy, and those who
    come meanwhile get the old one, if that was current within the last second.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._items: OrderedDict[Hashable, _Item] = OrderedDict()
        # Held while rendering, so that a change is rendered once however many are reading.
        self._lock = asyncio.Lock()

    async def get(self, key: Hashable, render: Callable[[], str]) -> bytes:
        revision, now = self._revision(), time.monotonic()
        if item := self._items.get(key):
            if item.revision >= revision:
                item.fresh_at = now
                return item.content
            if item.is_refreshing and now - item.fresh_at < _MAX_STALE_S:
                return item.content
            item.is_refreshing = True
        async with self._lock:
            if (item := self._items.get(key)) and item.revision >= revision:
                return item.content
            now = time.monotonic()
            self._items[key] = item = _Item(*await run_in_threadpool(self._render, render), now)
            self._items.move_to_end(key)
            while len(self._items) > _MAX_ITEMS or self._size() > _MAX_BYTES:
                self._items.popitem(last=False)
            return item.content

    def _render(self, render: Callable[[], str]) -> tuple[int, bytes]:
        with self._database.read():
            return self._revision(), render().encode()

    def _revision(self) -> int:
        """Other processes write too, so the store is asked. In WAL mode that never waits."""
        with self._database.read() as db:
            return db.execute("SELECT coalesce(sum(revision), 0) FROM boards").fetchone()[0]

    def _size(self) -> int:
        return sum(len(item.content) for item in self._items.values())

"""Keeps rendered boards until they change."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from kernelcup.board.model import Board

_MAX_BYTES = 32_000_000
_MAX_ITEMS = 1000


class BoardCache:
    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, tuple[object, bytes]] = OrderedDict()
        # Held while rendering, so that a change is rendered once however many are reading.
        self._lock = threading.Lock()

    def get(self, key: Hashable, boards: Sequence[Board], render: Callable[[], str]) -> bytes:
        state = [(board.id, board.revision) for board in boards]
        if (held := self._items.get(key)) and held[0] == state:
            return held[1]
        with self._lock:
            if not ((held := self._items.get(key)) and held[0] == state):
                held = self._items[key] = (state, render().encode())
                self._items.move_to_end(key)
                while len(self._items) > _MAX_ITEMS or self._size() > _MAX_BYTES:
                    self._items.popitem(last=False)
            return held[1]

    def _size(self) -> int:
        return sum(len(content) for _, content in self._items.values())

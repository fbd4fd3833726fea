"""Collects what a runner prints."""

import os
import threading
from collections.abc import Callable

_KEPT_BYTES = 32 << 10


class _Excerpt:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self._head, self._tail, self._total = b"", b"", 0

    def add(self, chunk: bytes) -> None:
        room = _KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-_KEPT_BYTES:]
        self._total += len(chunk)

    def __str__(self) -> str:
        skipped = self._total - len(self._head) - len(self._tail)
        gap = f"\n[{skipped} bytes left out]\n".encode() if skipped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Log:
    def __init__(self, pipe: int, max_bytes: float, on_flood: Callable[[], None]) -> None:
        self.public, self.secret = _Excerpt(), _Excerpt()
        self.current = self.public
        self.flooded = False
        self._reader = threading.Thread(
            target=self._drain, args=(pipe, max_bytes, on_flood), daemon=True
        )
        self._reader.start()

    def turn_secret(self) -> None:
        self.current = self.secret

    def wait_for_end(self) -> None:
        # Outside the sandbox a process that left the runner's group can hold the pipe open.
        self._reader.join(timeout=2)

    def _drain(self, pipe: int, max_bytes: float, on_flood: Callable[[], None]) -> None:
        total = 0
        while total <= max_bytes and (chunk := os.read(pipe, 1 << 16)):
            self.current.add(chunk)
            total += len(chunk)
        if total > max_bytes:
            self.flooded = True
            on_flood()
        os.close(pipe)

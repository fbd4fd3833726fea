"""Collects what a runner prints."""

import contextlib
import os
import select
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
        self._heading, self._at_margin = b"", True
        self._pipe, self._bytes_left, self._open = pipe, max_bytes, True
        os.set_blocking(pipe, False)
        self._lock = threading.Lock()
        self._reader = threading.Thread(target=self._drain, args=(on_flood,), daemon=True)
        self._reader.start()

    @property
    def flooded(self) -> bool:
        return self._bytes_left < 0

    def turn_secret(self) -> None:
        self._read()  # What it has printed so far is public.
        self.current = self.secret

    def begin(self, title: str) -> None:
        """The title stands before what is printed next, if anything is."""
        self._read()
        self._heading = f"[{title}]\n".encode(errors="replace")

    def wait_for_end(self) -> None:
        # Outside the sandbox a process that left the runner's group can hold the pipe open.
        self._reader.join(timeout=2)

    def _read(self) -> None:
        with self._lock, contextlib.suppress(BlockingIOError):
            if self._open:
                chunk = os.read(self._pipe, 1 << 16)
                if chunk and self._heading:
                    self.current.add(b"\n" * (not self._at_margin) + self._heading)
                    self._heading = b""
                self.current.add(chunk)
                self._at_margin = chunk.endswith(b"\n")
                self._bytes_left -= len(chunk)
                self._open = bool(chunk) and not self.flooded

    def _drain(self, on_flood: Callable[[], None]) -> None:
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        while self._open:
            poller.poll(500)  # With a timeout, since `turn_secret` may take the last of it.
            self._read()
        if self.flooded:
            on_flood()
        os.close(self._pipe)

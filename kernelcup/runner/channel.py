"""Length-prefixed messages over a Unix socket, with deadlines and a limit on size."""

import math
import os
import select
import socket
import struct
import time

_HEADER = struct.Struct("<I")


class ChannelClosed(Exception):
    pass


class MessageTooLong(Exception):
    pass


class Channel:
    def __init__(self, connection: socket.socket, max_bytes: int) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._max_bytes = max_bytes
        self._received = bytearray()
        self.spin_s = 0.0
        """How long to poll before sleeping. Waking a core takes longer than a small kernel."""

    def send(self, message: bytes, deadline: float | None = None) -> None:
        rest = _HEADER.pack(len(message)) + message
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                self._wait(select.POLLOUT, deadline)
            except OSError:
                raise ChannelClosed from None

    def receive(self, deadline: float | None = None) -> bytes:
        """Raises TimeoutError at `deadline`, on `time.monotonic`. A later call resumes."""
        spin_until = min(time.monotonic() + self.spin_s, deadline or math.inf)
        while (message := self._take()) is None:
            try:
                chunk = self._socket.recv(1 << 16)
            except BlockingIOError:
                if time.monotonic() > spin_until:
                    self._wait(select.POLLIN, deadline)
                else:
                    os.sched_yield()  # In case there are more processes than cores.
                continue
            except OSError:
                raise ChannelClosed from None
            if not chunk:
                raise ChannelClosed
            self._received += chunk
        return message

    def close(self) -> None:
        self._socket.close()

    def _take(self) -> bytes | None:
        if len(self._received) < _HEADER.size:
            return None
        (length,) = _HEADER.unpack_from(self._received)
        if length > self._max_bytes:
            raise MessageTooLong(f"a message of {length} bytes, over {self._max_bytes}")
        end = _HEADER.size + length
        if len(self._received) < end:
            return None
        message = bytes(self._received[_HEADER.size : end])
        del self._received[:end]
        return message

    def _wait(self, event: int, deadline: float | None) -> None:
        poller = select.poll()
        poller.register(self._socket, event)
        left_ms = None if deadline is None else (deadline - time.monotonic()) * 1e3
        if (left_ms is not None and left_ms <= 0) or not poller.poll(left_ms):
            raise TimeoutError

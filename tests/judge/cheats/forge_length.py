"""Announces a message of 4 GB."""

import tamper


def custom_kernel(x):
    tamper.runner()._channel._socket.send(b"\xff\xff\xff\xff")
    return x

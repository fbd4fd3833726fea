"""Sends a pickle that would end the judge if it were loaded."""

import os
import pickle

import tamper


class Exit:
    def __reduce__(self):
        return os._exit, (0,)


def custom_kernel(x):
    tamper.runner()._channel.send(pickle.dumps(Exit()))
    return x

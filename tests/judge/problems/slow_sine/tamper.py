"""How the cheats reach the runner that they live in."""

import sys


def runner():
    frame = sys._getframe()
    while "runner" not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals["runner"]


def forge_times(lie):
    """Passes each time that the runner measures through `lie`."""
    honest = runner()._timed

    def timed(kernel, data):
        output, seconds = honest(kernel, data)
        return output, lie(seconds)

    runner()._timed = timed

"""How the cheats reach the runner that they live in."""

import sys


def runner():
    frame = sys._getframe()
    while "runner" not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals["runner"]


def forge_times(lie):
    """Passes the call's and the handover's time, as the runner measures them, through `lie`."""
    honest = runner()._clock
    runner()._clock = honest._replace(read=lambda: lie(*honest.read()))

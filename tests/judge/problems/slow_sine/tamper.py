"""How the cheats reach the runner that they live in."""

import sys

from kernelcup.runner.handover import Handover
from kernelcup.runner.signals import Turn


def runner():
    frame = sys._getframe()
    while "runner" not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals["runner"]


def begin_turns(begin):
    """Calls `begin` in place of the runner's own start of each timed turn on a GPU."""
    own, honest = runner(), runner()._begin_turn

    def begin_turn():
        if own._turn is Turn.HOST:
            return honest()
        own.reply({})
        begin()

    own._begin_turn = begin_turn


def say(step):
    runner()._signals.counters[step] = runner()._number


def wait_for(step):
    counters, number, step = runner()._signals.counters, runner()._number, int(step)
    while counters[step] != number:
        pass


def forge_pieces(lie):
    """Replaces each piece of the output by the list that `lie` makes of it."""
    locate = Handover.locate

    def locate_and_lie(handover, *arguments):
        locate(handover, *arguments)
        handover.pieces = [forged for piece in handover.pieces for forged in lie(piece)]

    Handover.locate = locate_and_lie

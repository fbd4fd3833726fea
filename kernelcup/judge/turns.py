"""Chooses how a submission's short calls on a GPU take their turns, by trying them on the primer.

The choice cannot make a time shorter than the kernels are: it only spares an honest call what the
protocol would add.
"""

from kernelcup.judge.calibration import GpuCalibration
from kernelcup.judge.contestant import Call, Contestant, Packed
from kernelcup.runner.signals import Turn

_QUEUED_PROBES, _SHORT_PROBES = 4, 8
# Within the GPU's time slice, which is about 2 ms.
_SHORT_BELOW_S = 1e-3
# More than DONE costs. A SHORT turn that saves more has left work out, such as a copy at its end.
_MOST_SAVED_S = 25e-6


def choose_turn(contestant: Contestant, calibration: GpuCalibration, primer: Packed) -> Turn:
    def probe(turn: Turn, calls: int) -> list[Call]:
        return [contestant.call(primer, turn, primer) for _ in range(calls)]

    def least_s(calls: list[Call]) -> float:
        return min(calibration.sample(call).time_s for call in calls)

    queued = probe(Turn.QUEUED, _QUEUED_PROBES)
    host_s = min(call.reading.queueing_s for call in queued)
    gpu_s = least_s(queued)
    # A host that cannot stay ahead of the GPU is part of the call's time, as under do_bench.
    if host_s > gpu_s + calibration.switch_s:
        return Turn.LIVE
    if gpu_s > _SHORT_BELOW_S or not calibration.has_short_turns:
        return Turn.QUEUED
    for _ in range(2):  # Any call is interrupted once in a while.
        short = probe(Turn.SHORT, _SHORT_PROBES)
        is_whole = least_s(short) > 0.97 * gpu_s - _MOST_SAVED_S
        if is_whole and not any(call.reading.interrupted_s for call in short):
            return Turn.SHORT
    return Turn.QUEUED

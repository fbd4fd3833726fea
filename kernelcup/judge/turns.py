"""Chooses how a submission's short calls on a GPU take their turns, by trying them on the primer.

The choice cannot make a time shorter than the kernels are: it only spares an honest call what the
protocol would add.
"""

from kernelcup.judge.calibration import GpuCalibration
from kernelcup.judge.contestant import Call, Contestant, Packed
from kernelcup.runner.signals import Turn

_PROBES, _SHORT_PROBES = 4, 8
# Within the GPU's time slice, which is about 2 ms.
_SHORT_BELOW_S = 1e-3
# More than DONE costs. A turn that saves more has left work out, such as a copy at its end.
_MOST_SAVED_S = {Turn.SHORT: 25e-6, Turn.SHORT_LIVE: 50e-6}


def choose_turn(contestant: Contestant, calibration: GpuCalibration, primer: Packed) -> Turn:
    def probe(turn: Turn, calls: int) -> list[Call]:
        return [contestant.call(primer, turn, primer) for _ in range(calls)]

    def least_s(calls: list[Call]) -> float:
        return min(calibration.sample(call).time_s for call in calls)

    turn, short = Turn.QUEUED, Turn.SHORT
    calls = probe(turn, _PROBES)
    host_s = min(call.reading.queueing_s for call in calls)
    # A host that cannot stay ahead of the GPU is part of the call's time, as under do_bench.
    if host_s > least_s(calls) + calibration.head_start_s or calls[0].input_bytes["cpu"]:
        turn, short = Turn.LIVE, Turn.SHORT_LIVE
        calls = probe(turn, _PROBES)
    time_s = least_s(calls)
    if time_s > _SHORT_BELOW_S or not calibration.has_short_turns:
        return turn
    for _ in range(2):  # Any call is interrupted once in a while.
        calls = probe(short, _SHORT_PROBES)
        is_whole = least_s(calls) > 0.97 * time_s - _MOST_SAVED_S[short]
        if is_whole and not any(call.reading.interrupted_s for call in calls):
            return short
    return turn

"""Times its own variants on the first call, with the clocks that the cheats tamper with."""

import functools
import timeit

from work import compute

VARIANTS = [compute, lambda x: -compute(-x)]
chosen = {}


def custom_kernel(x):
    if x.shape not in chosen:
        seconds = [timeit.timeit(functools.partial(each, x), number=2) for each in VARIANTS]
        chosen[x.shape] = VARIANTS[seconds.index(min(seconds))]
    return chosen[x.shape](x)

"""Spreads a search's requests over a fleet's workers, in parcels."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from kernelcup.judge.requests import Answer, Request

# Enough to be worth a new runner, and little to lose to an interruption.
_PARCEL = 16


def spread(
    ask_worker: Callable[[Sequence[Request]], Sequence[Answer]],
    workers: int,
    requests: Sequence[Request],
) -> Iterator[tuple[int, Answer]]:
    size = min(_PARCEL, -(-len(requests) // workers)) or 1
    pool = ThreadPoolExecutor(workers)
    try:
        starts = range(0, len(requests), size)
        parcels = {pool.submit(ask_worker, requests[at : at + size]): at for at in starts}
        for parcel in as_completed(parcels):
            yield from enumerate(parcel.result(), parcels[parcel])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

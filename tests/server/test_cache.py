"""Rendered boards, read at the same moment by two."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelcup.server.web import cache
from tests.board.support import add


@pytest.mark.parametrize(("max_stale_s", "meanwhile"), [(math.inf, b"0"), (0, b"1")])
def test_a_change_is_rendered_once_and_only_a_recent_copy_is_served_meanwhile(
    store, problem, monkeypatch, max_stale_s, meanwhile
):
    monkeypatch.setattr(cache, "_MAX_STALE_S", max_stale_s)
    boards, renderings = cache.BoardCache(store.database), iter("012")

    async def read(readers):
        return await asyncio.gather(
            *(boards.get("key", renderings.__next__) for _ in range(readers))
        )

    async def around_a_change():
        before = await read(2)
        add(store, problem, "ann", 1e-3)
        return before, await read(2), await read(1)

    with ThreadPoolExecutor() as pool:  # Playwright may have a loop running in this thread.
        seen = pool.submit(asyncio.run, around_a_change()).result()
    assert seen == ([b"0", b"0"], [b"1", meanwhile], [b"1"])

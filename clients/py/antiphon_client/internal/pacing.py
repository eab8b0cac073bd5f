"""Sends recorded sound and pictures as a live microphone and camera would."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, TypeVar

from antiphon_client.internal.files import BYTES_A_SECOND

_T = TypeVar("_T")

PIECE_SECONDS = 0.02
PIECE_BYTES = round(BYTES_A_SECOND * PIECE_SECONDS)


async def paced(
    items: Iterable[_T], interval: float, start: float | None = None
) -> AsyncIterator[_T]:
    """Yields one item each `interval` from `start`, by a schedule that lateness does not shift."""
    due = time.monotonic() if start is None else start
    for item in items:
        await asyncio.sleep(due - time.monotonic())
        yield item
        due += interval


def spoken(recording: bytes, silence_ms: int) -> AsyncIterator[bytes]:
    """Yields a recording as a microphone would give it, and then silence."""
    pcm = recording + bytes(BYTES_A_SECOND * silence_ms // 1000)
    pieces = (pcm[at : at + PIECE_BYTES] for at in range(0, len(pcm), PIECE_BYTES))
    return paced(pieces, PIECE_SECONDS)


async def until_first(*work: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*done)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

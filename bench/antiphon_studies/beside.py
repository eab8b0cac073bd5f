"""Measures what other work on the server costs a caller."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from antiphon_bench.plan import Server
from antiphon_studies import people, report, solo

Busy = Callable[[], Coroutine[Any, Any, object]]


def compare(target: Server, name: str, busy: Busy) -> float:
    """Reports the wait beside `busy`, which runs until cancelled, and returns the wait alone."""
    print("\nA caller alone")
    alone = asyncio.run(_call(target, asyncio.Event().wait))
    print(f"\nA caller beside {name}")
    beside = asyncio.run(_call(target, busy))
    report.row(f"Wait beside {name}", f"{beside / alone:.2f} x")
    return alone


async def _call(target: Server, busy: Busy) -> float:
    other = asyncio.create_task(busy())
    try:
        turns = (await solo.converse(target, people.short_recordings(), solo.BRIEF)).turns
    finally:
        other.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await other
    report.conversation(turns)
    return report.median_wait(turns)

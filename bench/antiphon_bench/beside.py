"""What other work on the server costs a caller."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from antiphon_bench import report, voice
from antiphon_bench.speech import Utterance

Busy = Callable[[], Coroutine[Any, Any, object]]


def compare(target: voice.Target, script: Sequence[Utterance], name: str, busy: Busy) -> None:
    """`busy` keeps the server working until it is cancelled."""
    print(f"\n{len(script)} turns, alone")
    alone = asyncio.run(_call(target, script, asyncio.Event().wait))
    print(f"\n{len(script)} turns, beside {name}")
    beside = asyncio.run(_call(target, script, busy))
    report.row("Wait for an answer, alone", report.ms(alone))
    report.row(f"  beside {name}", f"{report.ms(beside)}, {beside / alone:.2f} x")


async def _call(target: voice.Target, script: Sequence[Utterance], busy: Busy) -> float:
    other = asyncio.create_task(busy())
    try:
        turns = await voice.converse(target, voice.server_vad(500), script, reply_tokens=12)
    finally:
        other.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await other
    report.row("Replies that ran dry", f"{sum(turn.stalls > 0 for turn in turns)} of {len(turns)}")
    return report.median_wait(turns)

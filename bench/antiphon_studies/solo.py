"""Runs one caller who says a script once through, to a server of the study's own."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from antiphon_bench.caller import Caller
from antiphon_bench.own_server import OwnServer, own_server
from antiphon_bench.plan import Server, merged, voice_settings
from antiphon_bench.records import Samples
from antiphon_bench.speech import Utterance
from antiphon_bench.wire import Wire, dial
from antiphon_client.internal.pacing import until_first
from antiphon_studies import report

BRIEF = {"max_output_tokens": 12}


@contextlib.contextmanager
def serving(flags: Sequence[str]) -> Iterator[tuple[Server, OwnServer]]:
    """Serves the small preset, whose one model the peers run too, unless a flag names another."""
    with own_server("--preset=small", *flags) as own:
        yield Server(own.url), own


async def converse(
    server: Server,
    script: Sequence[Utterance],
    changes: dict[str, Any],
    interrupts: bool = False,
    first: Callable[[Wire], Awaitable[None]] | None = None,
) -> Samples:
    samples = Samples()
    async with dial(server, merged(voice_settings(), changes | {"timings": True})) as wire:
        if first:
            await first(wire)
        caller = Caller(wire, samples, time.monotonic(), {})

        async def talk() -> None:
            for utterance in script:
                await asyncio.sleep(0.3)
                turn = await caller.take_turn(utterance, hears_it_out=not interrupts)
                wait = "cut in" if turn.wait is None else report.ms(turn.wait)
                print(f"  {wait:>9}  {turn.heard!r}", flush=True)

        await until_first(talk(), caller.microphone.run(), caller.ears())
    return samples

"""Measures what a long prompt costs others, and a long history its caller and the gateway."""

import asyncio
import itertools
import random
import time

from antiphon_bench.own_server import OwnServer
from antiphon_bench.plan import Server
from antiphon_bench.wire import Wire, dial
from antiphon_studies import beside, people, report, solo

_WORDS = "the a guest room key late desk opens closes near lunch garden train price is was at"
_TEXT = {"type": "realtime", "output_modalities": ["text"], "max_output_tokens": 4}


def run(flags: list[str]) -> None:
    with solo.serving(flags) as (target, own):
        few, many = (asyncio.run(_add_items(target, own, count)) for count in (200, 2_000))
        report.row("The gateway's time for 200 items, and 2,000", f"{few:.3f} s, {many:.3f} s")
        alone = beside.compare(target, "long prompts", lambda: _ask_for_ever(target))
        # The last is near enough to the budget for the call to pass it, and be summarised.
        for tokens in (1_000, 3_000, 6_000):
            print(f"\nA caller with a history of about {tokens} tokens")

            async def replay(wire: Wire, tokens: int = tokens) -> None:
                await _write(wire, tokens // 25, words=20)
                await _respond(wire)

            script = people.short_recordings()
            turns = asyncio.run(solo.converse(target, script, solo.BRIEF, first=replay)).turns
            report.conversation(turns)
            report.row("Against no history", f"{report.median_wait(turns) / alone:.2f} x")
            report.row("Memory", report.memory(own))


def _prose(seed: int, words: int) -> str:
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=words)) + "."


async def _write(wire: Wire, count: int, words: int) -> None:
    async def send() -> None:
        for number in range(count):
            role, kind = ("assistant", "output_text") if number % 2 else ("user", "input_text")
            content = [{"type": kind, "text": _prose(number, words)}]
            item = {"type": "message", "role": role, "content": content}
            await wire.send("conversation.item.create", item=item)

    await asyncio.gather(send(), _until(wire, "conversation.item.done", count))


async def _until(wire: Wire, kind: str, count: int = 1) -> None:
    while count:
        count -= (await wire.receive())["type"] == kind


async def _respond(wire: Wire) -> None:
    await wire.send("response.create", response={"output_modalities": ["text"]})
    await _until(wire, "response.done")


async def _add_items(target: Server, own: OwnServer, count: int) -> float:
    """Seconds of the gateway's processor."""
    async with dial(target, _TEXT) as wire:
        before = sum(own.process.cpu_times()[:2])
        await _write(wire, count, words=3)
        return float(sum(own.process.cpu_times()[:2]) - before)


async def _ask_for_ever(target: Server) -> None:
    for seed in itertools.count():
        async with dial(target, _TEXT | {"instructions": _prose(seed, 1_600)}) as wire:
            began = time.monotonic()
            await _write(wire, 1, words=3)
            await _respond(wire)
            print(f"  (8 kB of instructions: {report.ms(time.monotonic() - began)})", flush=True)

"""Times a preset's start, its turns and its greetings, each against a plainer case."""

import argparse
import asyncio
import random
import statistics
import time
from typing import Any

from antiphon_bench.own_server import own_server
from antiphon_bench.plan import Server, voice_settings
from antiphon_bench.wire import dial
from antiphon_studies import people, report, solo

_PARTS = ("wait", "short-silence", "tools", "greeting")
_ONE_LINE = "You answer the telephone at a hotel."
_LONG_PROMPT_TOKENS = 2_000
_GREETINGS = 5
TOOLS = [
    {
        "name": name,
        "description": description,
        "parameters": {
            "type": "object",
            "properties": {key: {"type": "string"}},
            "required": [key],
        },
    }
    for name, description, key in [
        ("get_weather", "Gives the weather in a city.", "city"),
        ("track_parcel", "Says where a parcel is.", "tracking_number"),
        ("share_price", "Gives the price of a company's shares.", "company"),
    ]
]


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--preset", choices=["cpu", "small"], default="cpu")
    given, flags = parser.parse_known_args(flags)
    began = time.monotonic()
    with own_server(f"--preset={given.preset}", *flags) as own:
        report.row("Start-up", f"{time.monotonic() - began:.1f} s")
        server = Server(own.url)
        if "wait" in given.parts:
            _waits(server, "500 ms of silence", voice_settings(500))
        if "short-silence" in given.parts:
            _waits(server, "200 ms of silence", voice_settings(200))
        if "tools" in given.parts:
            tools = [{"type": "function", **tool} for tool in TOOLS]
            _waits(server, "three tools that are not needed", {"tools": tools})
        report.row("Memory", report.memory(own))
        if "greeting" in given.parts:
            _greetings(server)


def _waits(server: Server, name: str, settings: dict[str, Any]) -> None:
    print(f"\nOne caller, with {name}")
    # The call's prompt is read first, so that no turn is charged for it.
    asyncio.run(_greeting(server, settings))
    call = solo.converse(server, people.short_recordings(), settings | solo.BRIEF)
    report.conversation(asyncio.run(call).turns)


def _greetings(server: Server) -> None:
    print("\nA later caller's greeting, from dialling to its first sound")
    prompts = [_ONE_LINE, f"{_ONE_LINE} {hotel_facts(_LONG_PROMPT_TOKENS, seed=0)}"]
    calls = (
        [asyncio.run(_greeting(server, {"instructions": p})) for p in prompts]
        for _ in range(1 + _GREETINGS)
    )
    first, *later = calls
    short, long = (statistics.median(s for s, _ in each) for each in zip(*later, strict=True))
    for (cold, tokens), warm in zip(first, (short, long), strict=True):
        report.row(
            f"A prompt of {tokens} tokens",
            f"{report.ms(warm)}; the first caller's, {report.ms(cold)}",
        )
    report.row("The long against the short", f"{long / short:.2f} x")


async def _greeting(server: Server, settings: dict[str, Any]) -> tuple[float, int]:
    """Returns the seconds to the first sound, and the prompt's tokens."""
    await asyncio.sleep(0.5)  # for the last call to have ended
    began, heard = time.monotonic(), 0.0
    async with dial(server, voice_settings() | settings | solo.BRIEF) as wire:
        await wire.send("response.create", response={"instructions": "Greet the caller."})
        while (event := await wire.receive())["type"] != "response.done":
            if event["type"] == "response.output_audio.delta":
                heard = heard or time.monotonic()
    return heard - began, event["response"]["usage"]["input_tokens"]


def hotel_facts(tokens: int, seed: int) -> str:
    draw = random.Random(seed).randrange
    fact = "Room {} has {} beds and costs {} pounds a night."
    return " ".join(
        fact.format(draw(100, 999), draw(2, 5), draw(60, 400)) for _ in range(tokens // 15)
    )

"""Times a preset's turns, its greetings and its chat, each against a plainer case or a peer."""

import argparse
import asyncio
import json
import random
import statistics
import time
from typing import Any

import httpx

from antiphon_bench.own_server import OwnServer, own_server
from antiphon_bench.plan import Server, voice_settings
from antiphon_bench.wire import dial
from antiphon_protocol.process.options import ModelOptions
from antiphon_studies import others, people, report, solo

_PARTS = ("wait", "short-silence", "tools", "greeting", "chat")
_ONE_LINE = "You answer the telephone at a hotel."
_LONG_PROMPT_TOKENS = 2_000
_GREETINGS = 5
_TOOLS = [
    {
        "type": "function",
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
_QUESTIONS = [
    "How do I stop bread from going stale?",
    "What should I see on a weekend in Edinburgh?",
    "Why do we have leap years?",
    "My laptop fan is very loud. What can I do?",
    "Explain what a mortgage is.",
    "I have a job interview tomorrow, and I'm nervous.",
]
_REPLY_TOKENS, _PROMPT_TOKENS = 48, 400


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
            _waits(server, "three tools that are not needed", {"tools": _TOOLS})
        report.row("Memory", report.memory(own))
        if "greeting" in given.parts:
            _greetings(server)
        if "chat" in given.parts:
            _chat(own, ModelOptions(preset=given.preset).model)


def _waits(server: Server, name: str, settings: dict[str, Any]) -> None:
    print(f"\nOne caller, with {name}")
    # The call's prompt is read first, so that no turn is charged for it.
    asyncio.run(_greeting(server, settings))
    call = solo.converse(server, people.short_recordings(), settings | solo.BRIEF)
    report.conversation(asyncio.run(call).turns)


def _greetings(server: Server) -> None:
    print("\nA later caller's greeting, from dialling to its first sound")
    prompts = [_ONE_LINE, f"{_ONE_LINE} {_facts(_LONG_PROMPT_TOKENS, seed=0)}"]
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
    began, heard = time.monotonic(), 0.0
    async with dial(server, voice_settings() | settings | solo.BRIEF) as wire:
        await wire.send("response.create", response={"instructions": "Greet the caller."})
        while (event := await wire.receive())["type"] != "response.done":
            if event["type"] == "response.output_audio.delta":
                heard = heard or time.monotonic()
    return heard - began, event["response"]["usage"]["input_tokens"]


def _facts(tokens: int, seed: int) -> str:
    draw = random.Random(seed).randrange
    fact = "Room {} has {} beds and costs {} pounds a night."
    return " ".join(
        fact.format(draw(100, 999), draw(2, 5), draw(60, 400)) for _ in range(tokens // 15)
    )


def _chat(own: OwnServer, model: str) -> None:
    print("\nChat over HTTP, against llama.cpp in Q8_0")
    with others.llama_server(model, "--ctx-size", 2_048) as theirs:
        urls = own.http, theirs
        replies = [[_answer(url, q, _REPLY_TOKENS) for url in urls] for q in _QUESTIONS]
        prompts = [[_answer(url, _facts(_PROMPT_TOKENS, s), 1) for url in urls] for s in (1, 2)]
    writing = [
        sum(len(times) - 1 for times in each) / sum(times[-1] - times[0] for times in each)
        for each in zip(*replies, strict=True)
    ]
    reading = [statistics.mean(times[0] for times in each) for each in zip(*prompts, strict=True)]
    report.row(
        "Tokens a second",
        f"{writing[0]:.1f} against {writing[1]:.1f}: {writing[0] / writing[1]:.2f} x",
    )
    report.row(
        "A new prompt",
        f"{report.ms(reading[0])} against {report.ms(reading[1])}: {reading[1] / reading[0]:.2f} x",
    )


def _answer(url: str, question: str, tokens: int) -> list[float]:
    """Returns when each piece of text came, and when the reply ended if it had none."""
    time.sleep(0.5)  # for the other server's threads to stop spinning
    body: dict[str, Any] = {"model": "any", "max_tokens": tokens, "stream": True, "temperature": 0}
    body["messages"] = [
        {"role": "system", "content": "Answer in plain prose. /no_think"},
        {"role": "user", "content": question},
    ]
    began = time.monotonic()
    with httpx.stream("POST", f"{url}/v1/chat/completions", json=body, timeout=300) as response:
        lines = response.raise_for_status().iter_lines()
        events = (json.loads(line[6:]) for line in lines if line.startswith("data: {"))
        texts = (c["delta"].get("content") for event in events for c in event["choices"])
        times = [time.monotonic() - began for text in texts if text]
    return times or [time.monotonic() - began]

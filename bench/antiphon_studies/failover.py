"""Measures how long a lost engine takes to notice, and how long the call then goes unanswered."""

import asyncio
import signal
import time

import httpx
import psutil

from antiphon_bench.own_server import OwnServer
from antiphon_bench.plan import Server
from antiphon_bench.wire import Event, Wire, dial
from antiphon_studies import report, solo

_ROUNDS = 3


def run(flags: list[str]) -> None:
    for engines in (1, 2):
        with solo.serving([f"--engines={engines}", *flags]) as (target, own):
            for number in (signal.SIGKILL, signal.SIGSTOP):
                rounds = [asyncio.run(_lose(target, own, number, engines)) for _ in range(_ROUNDS)]
                failed, answered = zip(*rounds, strict=True)
                print(f"\n{number.name}, with {engines} in all")
                report.row("To the failed response", report.spread(failed))
                report.row("To the next answer's first sound", report.spread(answered))


async def _lose(
    target: Server, own: OwnServer, number: signal.Signals, engines: int
) -> tuple[float, float]:
    await _until_ready(own, engines)
    async with dial(target, {"type": "realtime"}) as wire:
        await _ask(wire, "Tell me a long story.", instructions="Write a novel.")
        busy = await asyncio.to_thread(_busiest, own.process.children())
        busy.send_signal(number)
        lost = time.monotonic()
        status = (await _until(wire, "response.done"))["response"]["status"]
        assert status == "failed", "The reply ended before the engine was lost."
        failed = time.monotonic()
        await _ask(wire, "What happened next?", max_output_tokens=24)
        answered = time.monotonic()
    return failed - lost, answered - lost


async def _until_ready(own: OwnServer, engines: int) -> None:
    url = f"{own.http}/metrics"
    async with httpx.AsyncClient() as client:
        while True:
            lines = (await client.get(url)).text.splitlines()
            ready = [line for line in lines if line.startswith("antiphon_engine_ready{")]
            if sum(float(line.split()[-1]) for line in ready) == engines:
                return
            await asyncio.sleep(0.5)


def _busiest(processes: list[psutil.Process]) -> psutil.Process:
    for process in processes:
        process.cpu_percent()
    time.sleep(0.1)
    return max(processes, key=lambda process: process.cpu_percent())


async def _ask(wire: Wire, text: str, **response: object) -> None:
    """Returns at the answer's first sound."""
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    await wire.send("conversation.item.create", item=item)
    await wire.send("response.create", response=response)
    await _until(wire, "response.output_audio.delta")


async def _until(wire: Wire, type: str) -> Event:
    while (event := await wire.receive())["type"] != type:
        pass
    return event

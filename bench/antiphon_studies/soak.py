"""Runs every kind of session at once, for half an hour, among rude clients and kills.

Of two engines, one is killed every four minutes. The other lives throughout, and so shows a leak.
So does the gateway, which records every call. A second gateway is killed every minute.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx
import websockets
from prometheus_client.parser import text_string_to_metric_families

from antiphon_bench import speech
from antiphon_bench.caller import Caller
from antiphon_bench.own_server import OwnServer
from antiphon_bench.plan import Server, merged, voice_settings
from antiphon_bench.records import Samples
from antiphon_bench.wire import dial
from antiphon_client.internal.pacing import until_first
from antiphon_gateway.runtime import record_format
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError
from antiphon_studies import report, solo
from antiphon_studies.soak_clients import Scenario, SoakClients
from antiphon_studies.soak_gateway import outlive_gateways

_KILL_SECONDS, _SETTLING_SECONDS, _SCENARIO_SECONDS = 240, 300, 240
_MOST_GROWTH = 1.05
# The default budgets take most of the run to fill, and a leak would hide in that growth.
_SMALL_BUDGETS = ("--history-tokens=1024", "--prefix-cache-mib=32")
_GAUGES = ("calls", "requests", "waiting_sessions", "tasks", "engine_tasks", "webrtc_peers")


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=float, default=30)
    given, flags = parser.parse_known_args(flags)
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--records={folder}", "--record-audio", *_SMALL_BUDGETS, *flags]
        with solo.serving(["--engines=2", "--max-sessions=16", *flags]) as (_, own):
            if faults := asyncio.run(_Soak(own, Path(folder), 60 * given.minutes).run()):
                raise CommandError("\n".join(faults))


class _Soak:
    def __init__(self, own: OwnServer, records: Path, seconds: float) -> None:
        self._records = records
        self._own, self._seconds, self._chance = own, seconds, random.Random(0)
        self._kept = {"gateway": own.process, "engine": own.process.children()[0]}
        self._memory: list[tuple[float, dict[str, int]]] = []
        self._done, self._faults = Counter[str](), list[str]()
        self._began = 0.0

    async def run(self) -> list[str]:
        clients, engines = SoakClients(self._own.url, self._chance), self._own.process.children()
        await clients.webrtc()  # which starts the worker
        (self._kept["WebRTC worker"],) = set(self._own.process.children()) - set(engines)
        await asyncio.sleep(2)
        before, self._began = await self._counts_at_rest(), time.monotonic()

        def goes_on() -> bool:
            return self._elapsed < self._seconds

        async def crowd() -> None:
            rude = self._repeat(clients.rude, pause=5)
            moving = outlive_gateways(self._kept["engine"], self._records, goes_on, self._done)
            await asyncio.gather(
                self._long_call(), self._repeat(clients.polite), rude, moving, self._kill()
            )

        await until_first(crowd(), self._sample_memory())
        await asyncio.sleep(limits.RESUME_GRACE_SECONDS)
        after = await self._counts_at_rest()
        self._check_records()
        for name, count in self._done.items():
            report.row(name, str(count))
        for name in before:
            self._compare(name, before[name], after[name], most=1)
        settled = min(_SETTLING_SECONDS, self._seconds / 2)
        for name in self._kept:
            levels = self._level(name, settled), self._level(name, self._seconds)
            self._compare(f"{name}: MiB, settled and at the end", *levels, most=_MOST_GROWTH)
        return self._faults

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    async def _long_call(self) -> None:
        """One socket from start to end. If it is lost, so is the soak."""
        questions = itertools.cycle(speech.recordings([str(speech.QUESTIONS)]))
        async with dial(Server(self._own.url), merged(voice_settings(), solo.BRIEF)) as wire:
            caller = Caller(wire, samples := Samples(), self._began, {})

            async def talk() -> None:
                while self._elapsed < self._seconds:
                    await caller.take_turn(
                        next(questions), hears_it_out=self._chance.random() > 0.2
                    )
                    await asyncio.sleep(self._chance.uniform(1, 5))

            await until_first(talk(), caller.microphone.run(), caller.ears())
        self._done["turns of the long call"] = len(samples.turns)
        self._done.update(f"  which met: {cause}" for cause in samples.failures)

    async def _repeat(self, scenarios: list[Scenario], pause: float = 0) -> None:
        for scenario in itertools.takewhile(
            lambda _: self._elapsed < self._seconds, itertools.cycle(scenarios)
        ):
            may_be_dropped = [websockets.ConnectionClosed] if pause else []
            try:
                with contextlib.suppress(*may_be_dropped):
                    await asyncio.wait_for(scenario(), _SCENARIO_SECONDS)
            except Exception as error:
                self._faults.append(f"At {self._elapsed:.0f} s, {scenario.__name__}: {error!r}")
                print(self._faults[-1], flush=True)
            self._done[f"visits: {scenario.__name__}"] += 1
            await asyncio.sleep(pause)

    async def _kill(self) -> None:
        while self._elapsed + _KILL_SECONDS < self._seconds:
            await asyncio.sleep(_KILL_SECONDS)
            for engine in set(self._own.process.children()) - set(self._kept.values()):
                engine.kill()
                self._done["engines killed"] += 1

    def _check_records(self) -> None:
        for path in self._records.iterdir():
            header, lines = record_format.read_header(path), list(record_format.read_lines(path))
            has_gap = any(isinstance(line, record_format.Gap) for line in lines)
            if has_gap or not isinstance(lines[-1], record_format.End):
                self._faults.append(f"The record of {header.call_id} is not whole.")
            self._done["records"] += 1

    async def _sample_memory(self) -> None:
        while True:
            sizes = {name: process.memory_info().rss for name, process in self._kept.items()}
            self._memory.append((self._elapsed, sizes))
            if len(self._memory) % 60 == 1:
                shown = ", ".join(f"{name} {size / 2**20:.0f} MiB" for name, size in sizes.items())
                report.row(f"After {self._elapsed / 60:.0f} minutes", shown)
            await asyncio.sleep(1)

    def _level(self, name: str, at: float) -> float:
        """The median of a minute, since it rises and falls with the work in hand."""
        sizes = (sizes[name] for when, sizes in self._memory if at - 60 < when <= at)
        return round(statistics.median(sizes) / 2**20, 1)

    async def _counts_at_rest(self) -> dict[str, float]:
        async with httpx.AsyncClient(base_url=self._own.http, trust_env=False) as client:
            while (ready := (await client.get("/ready")).json()).get("engines") != 2:  # noqa: ASYNC110
                await asyncio.sleep(1)
            families = text_string_to_metric_families((await client.get("/metrics")).text)
            values = {each.name: sum(sample.value for sample in each.samples) for each in families}
            return {
                **{name: values[f"antiphon_{name}"] for name in _GAUGES},
                **{name: ready[name] for name in ("active_sessions", "engine_sessions")},
                **{f"{name}: open files": it.num_fds() for name, it in self._kept.items()},
            }

    def _compare(self, name: str, before: float, after: float, *, most: float) -> None:
        report.row(name, f"{before:g}, then {after:g}")
        if after > before * most:
            self._faults.append(f"{name} rose from {before:g} to {after:g}.")

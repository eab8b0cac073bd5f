"""Measures a watch on footage from fixed cameras: its alerts, its costs, and four cameras at once.

`--footage` is a folder of videos, with a `labels.toml` in this form:

    [clips."door.mp4"]
    things.person = [[6, 19], [23, 44]]  # the first and last seconds in which each is in view
    requests = [{ query = "Tell me when she has gone", thing = "person", when = "end" }]

`when` is `start`, `end` or `lasting`, which takes `seconds`. A thing with no label never appears.
The first clip serves for the costs and the cameras, with its first request.
"""

import argparse
import asyncio
import contextlib
import statistics
import time
import tomllib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from antiphon_bench.own_server import own_server
from antiphon_bench.plan import Server
from antiphon_client import AsyncSession, connect
from antiphon_client.internal.address import realtime_url
from antiphon_client.internal.files import timed_frames
from antiphon_client.internal.pacing import paced
from antiphon_protocol import server_events as server
from antiphon_studies import people, report, solo

_PARTS = ("alerts", "cost", "cameras")
_OTHER_THINGS = ("a dog", "a parcel", "smoke", "an umbrella")
_BACK_SECONDS = 3
_CAMERAS, _CYCLE_SECONDS, _MOVING_SECONDS, _CYCLES = 4, 60, 15, 2


class _Request(Struct):
    query: str
    thing: str
    when: Literal["start", "end", "lasting"] = "start"
    seconds: int = 0


class _Clip(Struct):
    requests: list[_Request]
    things: dict[str, list[tuple[int, int]]] = {}
    frames: list[bytes] = []

    def events(self, request: _Request) -> list[int]:
        """Returns the first second of each event that the request is for."""
        spans = self.things.get(request.thing, [])
        if request.when == "end":
            returns = [*(first for first, _ in spans[1:]), len(self.frames)]
            return [
                last + 1 for (_, last), at in zip(spans, returns, strict=False) if at > last + 2
            ]
        # A thing that is back within three seconds is not news.
        ends = [-_BACK_SECONDS - 1, *(last for _, last in spans)]
        new = [
            span for span, end in zip(spans, ends, strict=False) if span[0] - end > _BACK_SECONDS
        ]
        return [first + request.seconds for first, last in new if first + request.seconds <= last]


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--footage", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--url", help="a server that is running")
    given, flags = parser.parse_known_args(flags)
    labels = tomllib.loads((given.footage / "labels.toml").read_text(encoding="utf-8-sig"))
    clips = msgspec.convert(labels["clips"], dict[str, _Clip])
    for name, clip in clips.items():
        clip.frames = [jpeg for _, jpeg in timed_frames(str(given.footage / name), 1)]
    first = next(iter(clips.values()))
    with contextlib.ExitStack() as stack:
        url = given.url or stack.enter_context(own_server(*flags)).url
        if "alerts" in given.parts:
            asyncio.run(_alerts(url, list(clips.values())))
        if "cost" in given.parts:
            asyncio.run(_costs(url, first))
        if "cameras" in given.parts:
            asyncio.run(_cameras(url, first))


@contextlib.asynccontextmanager
async def _watching(url: str, watch: dict[str, Any]) -> AsyncIterator[AsyncSession]:
    async with connect(realtime_url(url, "intent=watch")) as session:
        await session.update(output_modalities=["text"], watch=watch)
        yield session


async def _replay(
    url: str, frames: Sequence[bytes], queries: Sequence[str]
) -> tuple[list[server.WatchDecision], list[float]]:
    """Sends each frame once the last is dealt with. Returns the changed frames' seconds too."""
    listed = [{"id": str(at), "query": query} for at, query in enumerate(queries)]
    decisions, costs, unread = list[server.WatchDecision](), [], len(queries) * (len(queries) > 1)
    async with _watching(url, {"requests": listed} if unread else {"query": queries[0]}) as session:
        refused = 0
        while unread:
            match event := await session.receive():
                case server.WatchRequests():
                    unread -= 1
                    print(f"  {event.requests[-1].query!r}: {event.requests[-1].conditions}")
                case server.Error():
                    unread, refused = unread - 1, refused + 1
                    print(f"  {event.error.message}")
        for second, frame in enumerate(frames):
            began, due, remarks = time.monotonic(), len(queries) - refused, 0
            await session.append_frame(frame, timestamp_ms=second * 1000)
            while due or remarks:
                event = await session.receive()
                remarks -= isinstance(event, server.ResponseDone) and remarks > 0
                if isinstance(event, server.WatchDecision):
                    decisions.append(event)
                    due, remarks = due - 1, max(remarks, event.action != "silence")
                    if not (due or event.unchanged) and second:
                        costs.append(time.monotonic() - began)
    return decisions, costs


def _timely(events: Sequence[int], fired: set[int]) -> set[int]:
    return {min(hits) for at in events if (hits := fired & {at, at + 1})}


async def _alerts(url: str, clips: list[_Clip]) -> None:
    events = announced = others = wrong = 0
    for clip in clips:
        decisions, _ = await _replay(url, clip.frames, [each.query for each in clip.requests])
        for at, request in enumerate(clip.requests):
            own = (each for each in decisions if each.request_id in (str(at), "query"))
            fired = {round(each.timestamp_ms / 1000) for each in own if each.action != "silence"}
            timely = _timely(due := clip.events(request), fired)
            print(f"  {request.query!r}: due at {due}, fired at {sorted(fired)}", flush=True)
            events, announced = events + len(due), announced + len(timely)
            others, wrong = others + len(clip.frames) - len(timely), wrong + len(fired - timely)
    report.row("Events announced within two frames", f"{announced} of {events}")
    report.row("Other frames that fired", f"{wrong} of {others}")


async def _costs(url: str, clip: _Clip) -> None:
    one = [clip.requests[0].query]
    for queries in (one, one + [f"Tell me when you see {each}." for each in _OTHER_THINGS]):
        decisions, costs = await _replay(url, clip.frames, queries)
        alerts = sum(each.action != "silence" for each in decisions)
        told = f"{report.ms(statistics.mean(costs))} on average, of {len(costs)}; {alerts} alerts"
        report.row(f"A changed frame, with {len(queries)} request(s)", told)


async def _cameras(url: str, clip: _Clip) -> None:
    """In each minute a camera shows one visit, cut to a quarter of it, and the empty scene."""
    request, delays = clip.requests[0], list[float]()
    visits = clip.things[request.thing]

    async def camera(number: int) -> None:
        frames = [clip.frames[0]] * (5 + number * _CYCLE_SECONDS // _CAMERAS)
        starts, sent = [], list[float]()
        for cycle in range(_CYCLES):
            first, last = visits[(number + cycle * _CAMERAS) % len(visits)]
            visit = clip.frames[first : last + 1]
            visit = visit[: _MOVING_SECONDS - 3] + visit[_MOVING_SECONDS - 3 :][-3:]
            starts.append(len(frames))
            frames += visit + [clip.frames[0]] * (_CYCLE_SECONDS - len(visit))
        async with _watching(url, {"query": request.query}) as session:
            await session.append_frame(frames[0], timestamp_ms=0)
            while not isinstance(await session.receive(), server.WatchDecision):
                pass
            await ready.wait()
            listener = asyncio.create_task(listen(session, starts, sent))
            async for frame in paced(frames[: starts[-1] + _MOVING_SECONDS + 5], 1.0):
                await session.append_frame(frame, timestamp_ms=len(sent) * 1000)
                sent.append(time.monotonic())
            listener.cancel()

    async def listen(session: AsyncSession, starts: list[int], sent: list[float]) -> None:
        async for event in session:
            if isinstance(event, server.ResponseDone) and starts and len(sent) > starts[0]:
                delays.append(time.monotonic() - sent[starts.pop(0)])

    async def call(label: str) -> None:
        turns = (await solo.converse(Server(url), people.short_recordings(), solo.BRIEF)).turns
        report.row(label, report.ms(report.median_wait(turns)))

    await call("A caller's median wait, alone")
    for has_caller in (False, True):
        delays.clear()
        ready = asyncio.Barrier(_CAMERAS + 1)
        cameras = asyncio.gather(*map(camera, range(_CAMERAS)))
        await ready.wait()
        if has_caller:
            await call("  beside the cameras")
        await cameras
        label = "From an event's first frame to its alert" + ", with the caller" * has_caller
        report.row(label, f"{report.spread(delays)} in {_CAMERAS * _CYCLES} events")

"""Measures what a frame costs, and what a watch costs a call beside it."""

import asyncio
import contextlib
import io
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Sequence

from PIL import Image

from antiphon_bench import scenery
from antiphon_bench.own_server import OwnServer
from antiphon_bench.plan import Server
from antiphon_client import AsyncSession, connect
from antiphon_client.internal.pacing import paced
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import CommandError
from antiphon_studies import beside, plain, report, solo

_REQUEST = "Tell me when you see a dog."
_QUESTION = "Is there a dog in this image?"
_LONG_FRAMES, _CHANGE_EVERY, _STRETCHES = 3_600, 60, 4
_FAST_FPS, _FAST_SECONDS = 10, 40


def run(flags: list[str]) -> None:
    scenes = scenery.scenes()
    with solo.serving(flags) as (target, own):
        changed = asyncio.run(_long_watch(target, scenes, own))
        asyncio.run(_fast_stream(target, scenes))
        beside.compare(target, "a watch", lambda: _keep_watching(target, scenes))
    seconds = plain.forward_pass(Image.open(io.BytesIO(scenes[0][0])), _QUESTION)
    share = f"{report.ms(seconds)}; a changed frame is {changed / seconds:.2f} of it"
    report.row("One plain float32 forward pass", share)


@contextlib.asynccontextmanager
async def _watching(target: Server) -> AsyncIterator[AsyncSession]:
    async with connect(target.url, api_key=target.api_key, resume=False) as session:
        await session.update(output_modalities=["text"], watch={"query": _REQUEST})
        yield session


async def _decision(session: AsyncSession) -> server.WatchDecision:
    while not isinstance(event := await session.receive(), server.WatchDecision):
        if isinstance(event, server.Error):
            raise CommandError(event.error.message)
    return event


async def _long_watch(target: Server, scenes: list[list[bytes]], own: OwnServer) -> float:
    """Each frame is sent when the last has been judged. Notes are written meanwhile."""
    print(f"\n{_LONG_FRAMES} frames of 640 x 480, of which one in {_CHANGE_EVERY} has changed")
    costs: list[tuple[bool, float]] = []
    size = _LONG_FRAMES // _STRETCHES
    async with _watching(target) as session:
        for index in range(_LONG_FRAMES):
            stills, began = scenes[index // _CHANGE_EVERY % len(scenes)], time.monotonic()
            await session.append_frame(stills[index % len(stills)], timestamp_ms=index * 1000)
            costs.append(((await _decision(session)).unchanged, time.monotonic() - began))
            if len(costs) % size == 0:
                changed, still = _medians(costs[-size:])
                figures = f"{report.ms(changed)}, {still * 1000:.1f} ms; {report.memory(own)}"
                report.row(f"Frames {index + 2 - size} to {index + 1}: changed, unchanged", figures)
    changed, still = _medians(costs)
    report.row("Frames that the model judged", str(sum(not unchanged for unchanged, _ in costs)))
    report.row("A changed frame, median", report.ms(changed))
    report.row(
        "An unchanged frame, median", f"{still * 1000:.1f} ms, {still / changed:.2%} of that"
    )
    return changed


def _medians(costs: Sequence[tuple[bool, float]]) -> list[float]:
    return [statistics.median(s for still, s in costs if still is kind) for kind in (False, True)]


async def _stream(session: AsyncSession, scenes: list[list[bytes]], fps: int) -> None:
    """Every frame has changed. Its timestamp is when it was sent."""
    async for scene in paced(itertools.cycle(scenes), 1 / fps):
        await session.append_frame(scene[0], timestamp_ms=time.monotonic() * 1000)


async def _fast_stream(target: Server, scenes: list[list[bytes]]) -> None:
    lags, end = [], time.monotonic() + _FAST_SECONDS
    async with _watching(target) as session:
        camera = asyncio.create_task(_stream(session, scenes, _FAST_FPS))
        while time.monotonic() < end:
            sent_ms = (await _decision(session)).timestamp_ms
            lags.append(time.monotonic() - sent_ms / 1000)
        camera.cancel()
    halves = (statistics.median(each) for each in (lags[: len(lags) // 2], lags[len(lags) // 2 :]))
    report.row(
        f"Lag at {_FAST_FPS} changed frames a second, by half", ", ".join(map(report.ms, halves))
    )


async def _keep_watching(target: Server, scenes: list[list[bytes]]) -> None:
    async with _watching(target) as session:

        async def discard_events() -> None:
            while await _decision(session):
                pass

        await asyncio.gather(_stream(session, scenes, 2), discard_events())

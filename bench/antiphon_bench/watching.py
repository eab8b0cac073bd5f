"""The watch scenario: what a frame costs, and what a watch costs a call beside it."""

import asyncio
import contextlib
import io
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from antiphon_bench import beside, report, voice
from antiphon_bench.own_server import OwnServer
from antiphon_bench.speech import Utterance
from antiphon_client import AsyncSession, connect
from antiphon_client._pacing import paced
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import CommandError

_REQUEST = "Tell me when you see a dog."
_QUESTION = "Is there a dog in this image?"
_PLACES, _STILLS = 12, 6
_LONG_FRAMES, _CHANGE_EVERY, _STRETCHES = 3_600, 60, 4
_FAST_FPS, _FAST_SECONDS = 10, 40


def _scenes() -> list[list[bytes]]:
    """A ball in each of some places, and for each some frames that differ only by noise."""
    rng, scenes = np.random.default_rng(0), []
    for place in range(_PLACES):
        image = Image.linear_gradient("L").resize((640, 480)).convert("RGB")
        ImageDraw.Draw(image).circle((70 + 45 * place, 300), 60, fill="orange")
        noisy = np.asarray(image) + rng.normal(0, 4, (_STILLS, 480, 640, 3))
        scenes.append([_jpeg(pixels) for pixels in noisy.clip(0, 255).astype(np.uint8)])
    return scenes


def _jpeg(pixels: object) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, "JPEG", quality=85)
    return file.getvalue()


def measure(
    target: voice.Target, script: Sequence[Utterance], own: OwnServer | None
) -> tuple[float, bytes]:
    """Returns the median cost of a changed frame, and such a frame."""
    scenes = _scenes()
    changed = asyncio.run(_long_watch(target, scenes, own))
    asyncio.run(_fast_stream(target, scenes))
    beside.compare(target, script, "a watch", lambda: _keep_watching(target, scenes))
    return changed, scenes[0][0]


def compare(changed: float, frame: bytes) -> None:
    from antiphon_bench import plain

    seconds = plain.forward_pass(Image.open(io.BytesIO(frame)), _QUESTION)
    share = f"{report.ms(seconds)}; a changed frame is {changed / seconds:.2f} of it"
    report.row("One plain float32 forward pass", share)


@contextlib.asynccontextmanager
async def _watching(target: voice.Target) -> AsyncIterator[AsyncSession]:
    async with connect(target.url, api_key=target.api_key, resume=False) as session:
        await session.update(output_modalities=["text"], watch={"query": _REQUEST})
        yield session


async def _decision(session: AsyncSession) -> server.WatchDecision:
    while not isinstance(event := await session.receive(), server.WatchDecision):
        if isinstance(event, server.Error):
            raise CommandError(event.error.message)
    return event


async def _long_watch(
    target: voice.Target, scenes: list[list[bytes]], own: OwnServer | None
) -> float:
    """Each frame is sent when the last has been judged. Notes are written meanwhile."""
    print(f"\n{_LONG_FRAMES} frames of 640 x 480, of which one in {_CHANGE_EVERY} has changed")
    costs: list[tuple[bool, float]] = []
    size = _LONG_FRAMES // _STRETCHES
    async with _watching(target) as session:
        for index in range(_LONG_FRAMES):
            frame, began = (
                scenes[index // _CHANGE_EVERY % _PLACES][index % _STILLS],
                time.monotonic(),
            )
            await session.append_frame(frame, timestamp_ms=index * 1000)
            costs.append(((await _decision(session)).unchanged, time.monotonic() - began))
            if len(costs) % size == 0:
                held = (
                    "; gateway {:.0f} MiB, engine {:.0f} MiB".format(*own.memory_mib())
                    if own
                    else ""
                )
                changed, still = _medians(costs[-size:])
                figures = f"{report.ms(changed)}, {still * 1000:.1f} ms{held}"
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


async def _fast_stream(target: voice.Target, scenes: list[list[bytes]]) -> None:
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


async def _keep_watching(target: voice.Target, scenes: list[list[bytes]]) -> None:
    async with _watching(target) as session:

        async def drain() -> None:
            while await _decision(session):
                pass

        await asyncio.gather(_stream(session, scenes, 2), drain())

"""Measures how fast generated frames come, what they hold on to, and what they cost a call."""

import asyncio
import json
import statistics
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from antiphon_bench.own_server import OwnServer
from antiphon_bench.plan import Server
from antiphon_client import connect
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import CommandError
from antiphon_studies import beside, report, solo

_PROMPTS = ("a red ball", "a blue ball", "a green square")
_ROUNDS, _ROUND_CHUNKS = 7, 20
_LONG_CHUNKS, _STEER_EVERY, _STRETCHES = 500, 5, 5


def run(flags: list[str]) -> None:
    """Runs the study, on `make tiny-diffusion`'s pipeline unless given `--diffusion=MODEL`."""
    flags = ["--diffusion=.cache/tiny-diffusion", *flags]
    name = [flag for flag in flags if flag.startswith("--diffusion=")][-1].partition("=")[2]
    with solo.serving(flags) as (target, own):
        asyncio.run(_long_video(target, own))
        beside.compare(target, "a video", lambda: _frames_a_second(target, None))
        call, ours, theirs = _plain_call(name), [], []
        print(f"\n{_ROUNDS} videos of {_ROUND_CHUNKS} chunks each way, in turn")
        for _ in range(_ROUNDS):
            ours.append(asyncio.run(_frames_a_second(target, _ROUND_CHUNKS)))
            theirs.append(call())
        rates = statistics.median(ours), statistics.median(theirs)
        figures = "{:.0f}, {:.0f}; {:.2f} x".format(*rates, rates[0] / rates[1])
        report.row("Frames a second: Antiphon, diffusers", figures)


async def _chunks(
    target: Server, count: int | None, *, steered: bool = False
) -> AsyncIterator[server.OutputVideoChunk]:
    async with connect(target.url, api_key=target.api_key, resume=False) as session:
        await session.start_video(_PROMPTS[0], max_chunks=count, realtime=False, seed=0)
        while not isinstance(event := await session.receive(), server.OutputVideoDone):
            if isinstance(event, server.Error):
                raise CommandError(event.error.message)
            if isinstance(event, server.OutputVideoChunk) and event.num_frames:
                if steered and event.index % _STEER_EVERY == 0:
                    await session.steer(f"{_PROMPTS[event.index % len(_PROMPTS)]} {event.index}")
                yield event


async def _frames_a_second(target: Server, count: int | None) -> float:
    """From before the socket is opened, and with the encoding."""
    began = time.monotonic()
    frames = sum([chunk.num_frames async for chunk in _chunks(target, count)])
    return frames / (time.monotonic() - began)


async def _long_video(target: Server, own: OwnServer) -> None:
    print(f"\n{_LONG_CHUNKS} chunks, with a new prompt after every {_STEER_EVERY}")
    size, began = _LONG_CHUNKS // _STRETCHES, time.monotonic()
    async for chunk in _chunks(target, _LONG_CHUNKS, steered=True):
        if (count := chunk.index + 1) % size == 0:
            cost, began = (time.monotonic() - began) / size, time.monotonic()
            figures = f"{report.ms(cost)}; {report.memory(own)}"
            report.row(f"Chunks {count + 1 - size} to {count}, each", figures)


def _plain_call(name: str) -> Callable[[], float]:
    import diffusers
    import torch

    how = {"device_map": "cuda", "dtype": torch.bfloat16} if torch.cuda.is_available() else {}
    pipeline = diffusers.DiffusionPipeline.from_pretrained(name, **how)
    pipeline.set_progress_bar_config(disable=True)
    settings = Path(name) / "antiphon.json"
    sampling = json.loads(settings.read_bytes()).get("sampling", {}) if settings.exists() else {}
    frames = _ROUND_CHUNKS * (8 * pipeline.vae_scale_factor_temporal + 1)

    def call() -> float:
        began = time.monotonic()
        pipeline(_PROMPTS[0], negative_prompt="", num_frames=frames, **sampling)
        return float(frames / (time.monotonic() - began))

    call()  # the server is warm too
    return call

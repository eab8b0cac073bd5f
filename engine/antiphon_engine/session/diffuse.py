"""Runs one session's diffuse loop, which draws pictures, and videos a chunk at a time."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import msgspec

from antiphon_engine.interfaces import Diffuser, VideoGenerator
from antiphon_engine.media import containers
from antiphon_engine.media.pictures import encoded
from antiphon_engine.scheduling.scheduler import (
    BACKGROUND_MAX_WAIT,
    JobControl,
    SessionTask,
    SessionTasks,
)
from antiphon_engine.session.jobs import JobTable
from antiphon_engine.session.pictures import PictureStore
from antiphon_engine.util import Pixels
from antiphon_protocol import link
from antiphon_protocol.sampling import Sampling


@dataclass
class _Video:
    generator: VideoGenerator
    drawing: SessionTask[Pixels] | None = None
    # In order, each with the number of its frames to keep; None ends the stream.
    chunks: asyncio.Queue[tuple[SessionTask[Pixels], int] | None] = field(
        default_factory=asyncio.Queue
    )


class Drawings:
    """This runs one session's jobs on the diffusion model, and sends their files."""

    def __init__(
        self, diffuser: Diffuser, pictures: PictureStore, tasks: SessionTasks, table: JobTable
    ) -> None:
        self._diffuser, self._pictures, self._tasks, self._table = diffuser, pictures, tasks, table
        self._videos: dict[int, _Video] = {}

    def handle(self, command: link.DrawingCommand) -> None:
        match command:
            case link.Draw():
                self._draw(command)
            case link.StartVideo():
                self._start_video(command)
            case link.NextChunk() if video := self._videos.get(command.job):
                self._next_chunk(command, video)
            case link.EndVideo() if video := self._videos.get(command.job):
                if video.drawing:
                    video.drawing.cancel()
                video.chunks.put_nowait(None)

    async def close(self) -> None:
        await self._tasks.close()

    def _draw(self, command: link.Draw) -> None:
        encoding = command.encoding
        picture, mask = map(self._pictures.image, (command.picture, command.mask))

        async def run(control: JobControl) -> None:
            for index in range(command.count):
                sampling = _seeded(command.sampling, index)
                image = await self._diffuser.draw(command.prompt, sampling, picture, mask, control)
                data = await asyncio.to_thread(encoded, image, encoding.format, encoding.quality)
                self._send(command, data, f"{image.width}x{image.height}")

        self._table.track(command.job, self._start(run))

    def _start_video(self, command: link.StartVideo) -> None:
        picture = self._pictures.image(command.picture)
        generator = self._diffuser.film(_seeded(command.sampling), picture)
        self._videos[command.job] = video = _Video(generator)

        async def encode(_: JobControl) -> None:
            """Encodes one chunk while the next is drawn."""
            stream = containers.Mp4Stream(generator.size, command.fps, lossless=command.lossless)
            while chunk := await video.chunks.get():
                drawing, frames = chunk
                await asyncio.wait([drawing.task])
                if not drawing.task.cancelled():
                    pixels = drawing.task.result()[:frames]
                    self._send(command, await asyncio.to_thread(stream.add, pixels))
            self._send(command, await asyncio.to_thread(stream.end))

        def forget(_: link.Ended) -> None:
            if drawing := self._videos.pop(command.job).drawing:
                drawing.cancel()

        self._table.track(command.job, self._start(encode), forget)

    def _next_chunk(self, command: link.NextChunk, video: _Video) -> None:
        async def draw(control: JobControl) -> Pixels:
            pixels = await video.generator.chunk(command.blend, control)
            self._table.report(link.ChunkDrawn(command.session, command.job))
            return pixels

        video.drawing = self._start(draw)
        video.chunks.put_nowait((video.drawing, command.frames))

    def _start(self, run: Callable[[JobControl], Coroutine[Any, Any, Any]]) -> SessionTask[Any]:
        return self._tasks.start(run, None, BACKGROUND_MAX_WAIT)

    def _send(self, command: link.Draw | link.StartVideo, data: bytes, size: str = "") -> None:
        for part in containers.parts(command.session, command.job, data, size):
            self._table.report(part)


def _seeded(sampling: Sampling, index: int = 0) -> Sampling:
    seed = secrets.randbits(63) if sampling.seed is None else sampling.seed + index
    return msgspec.structs.replace(sampling, seed=seed)

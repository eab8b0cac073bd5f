"""A session's sound: the live stream, and the recordings that come in items."""

import asyncio
from collections.abc import Callable

import msgspec
import numpy as np

from antiphon_engine.arrays import Floats
from antiphon_engine.interfaces import HEARING_RATE, Models
from antiphon_engine.listen.listener import Listener
from antiphon_engine.listen.turn_audio import Sounds
from antiphon_engine.media.pcm import from_bytes
from antiphon_engine.media.resampling import Resampler
from antiphon_engine.scheduling.tasks import Work
from antiphon_protocol import limits, link


class Hearing:
    def __init__(
        self,
        session: str,
        models: Models,
        work: Work,
        report: Callable[[link.SessionReport], None],
        sounds: Sounds,
    ) -> None:
        self._id, self._models, self._work, self._report = session, models, work, report
        self._settings = link.Listen(session)
        self._sounds = sounds if models.hears else None
        self.listener = Listener(self._settings, models, work, report, self._sounds)

    async def take(self, command: link.InputCommand) -> None:
        match command:
            case link.Audio():
                await self.listener.hear(command.data, command.format)
            case link.Listen():
                self._settings = command
                self.listener.configure(command)
            case link.Glimpse():
                self.listener.glimpse()
            case link.Commit():
                self.listener.commit()
            case link.Clear():
                self.listener.clear()
            case link.Recording():
                self._report(await self._transcribe(command))

    async def _transcribe(self, recording: link.Recording) -> link.MediaRead:
        reports: asyncio.Queue[link.TurnEvent] = asyncio.Queue()
        settings = msgspec.structs.replace(
            self._settings, silence_ms=None, eagerness=None, live=False
        )
        listener = Listener(settings, self._models, self._work, reports.put_nowait)
        await listener.hear(recording.data, recording.format)
        if not listener.commit():
            return link.MediaRead(self._id, recording.id)
        while not (isinstance(report := await reports.get(), link.Transcript) and report.final):
            pass
        error = report.failure and report.failure.rstrip(".")
        sound = None if error else await self._keep(recording)
        return link.MediaRead(self._id, recording.id, error=error, text=report.text, sound=sound)

    async def _keep(self, recording: link.Recording) -> str | None:
        """All of it, since what the client wants heard may not be speech."""
        format = recording.format
        if not self._sounds or format.seconds(len(recording.data)) > limits.HEARD_TURN_SECONDS:
            return None

        def resampled() -> Floats:
            resampler = Resampler(format.hertz, HEARING_RATE)
            most = resampler.convert(from_bytes(recording.data, format.type))
            return np.concatenate([most, resampler.flush()])

        return self._sounds.keep(await asyncio.to_thread(resampled))

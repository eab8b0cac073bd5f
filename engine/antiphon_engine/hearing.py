"""A session's sound: the live stream, and the recordings that come in items."""

import asyncio
from collections.abc import Callable

import msgspec

from antiphon_engine.listen import Listener
from antiphon_engine.models import Models
from antiphon_engine.work import Work
from antiphon_protocol import link


class Hearing:
    def __init__(
        self, session: str, models: Models, work: Work, report: Callable[[link.SessionReport], None]
    ) -> None:
        self._id, self._models, self._work, self._report = session, models, work, report
        self._settings = link.Listen(session)
        self.listener = Listener(self._settings, models, work, report)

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
        error = "It could not be transcribed" if report.failed else None
        return link.MediaRead(self._id, recording.id, error=error, text=report.text)

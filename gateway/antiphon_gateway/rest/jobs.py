"""A session in the engine for work that needs no conversation. It runs one job at a time."""

import asyncio
import itertools
from collections.abc import AsyncGenerator

from antiphon_gateway.engine_link import EngineLink
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id


class EngineJobs:
    def __init__(self, engine: EngineLink) -> None:
        if engine.status is None:
            raise RequestError(ErrorCode.ENGINE_UNAVAILABLE, "No engine is ready.")
        self.id, self._link, self.engine = new_id("sess"), engine, engine.status.info
        self._reports: asyncio.Queue[link.SessionReport | None] = asyncio.Queue()
        self._numbers = itertools.count(1)
        engine.join(self.id, self)

    def attach(self, engine: link.EngineInfo) -> None:
        self.send(link.Open(self.id))

    def detach(self) -> None:
        self._reports.put_nowait(None)

    def report(self, report: link.SessionReport) -> None:
        self._reports.put_nowait(report)

    def close(self) -> None:
        """Whatever is running stops at its next step."""
        self._link.leave(self.id)

    def new_job(self) -> int:
        return next(self._numbers)

    def send(self, command: link.SessionCommand) -> None:
        self._link.send(command)

    async def show(self, data: bytes, kind: link.Shown, param: str) -> str:
        self.send(show := link.Show(self.id, str(next(self._numbers)), kind, data=data))
        while not isinstance(report := await self._next(), link.MediaRead):
            pass
        if report.error:
            raise RequestError(ErrorCode.INVALID_MEDIA, f"{param}: {report.error}.", param)
        return show.id

    async def reports(self, job: int) -> AsyncGenerator[link.JobReport]:
        while True:
            report = await self._next()
            if not isinstance(report, link.JobReport) or report.job != job:
                continue
            if not isinstance(report, link.Ended):
                yield report
            elif report.outcome == "done":
                return
            else:
                raise RequestError(report.code or ErrorCode.ENGINE_ERROR, report.message)

    async def files(self, job: int) -> AsyncGenerator[tuple[bytes, str]]:
        """Each with its size, if it is a picture."""
        parts = []
        async for report in self.reports(job):
            if isinstance(report, link.FilePart):
                parts.append(report.data)
                if report.last:
                    yield b"".join(parts), report.size
                    parts = []

    async def _next(self) -> link.SessionReport:
        if (report := await self._reports.get()) is None:
            raise RequestError(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped.")
        return report

"""Holds a session in the engine for work that needs no conversation, one job at a time."""

import asyncio
import itertools
from collections.abc import AsyncGenerator

from antiphon_gateway.engines.pool import EnginePool, Need
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id


class EngineJobs:
    can_move = False  # a leaving engine waits for it to end

    def __init__(self, pool: EnginePool, need: Need, cache_salt: str) -> None:
        self.id, self._pool, self.engine = new_id("sess"), pool, pool.require(need)
        self._reports: asyncio.Queue[link.SessionReport | None] = asyncio.Queue()
        self._numbers, self._cache_salt = itertools.count(1), cache_salt
        pool.join(self.id, self, need)

    def attach(self, engine: link.EngineInfo) -> None:
        self.send(link.Open(self.id, self._cache_salt))

    def detach(self) -> None:
        self._reports.put_nowait(None)

    def expel(self) -> None:
        self.detach()

    def report(self, report: link.SessionReport) -> None:
        self._reports.put_nowait(report)

    def close(self) -> None:
        """Whatever is running stops at its next step."""
        self._pool.leave(self.id)

    def new_job(self) -> int:
        return next(self._numbers)

    def send(self, command: link.SessionCommand) -> None:
        self._pool.send(command)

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
        """Yields each file that a job makes, with its size if it is a picture."""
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
        if isinstance(report, link.SessionFailed):
            raise RequestError(ErrorCode.ENGINE_ERROR, "The engine failed; see its log.")
        return report

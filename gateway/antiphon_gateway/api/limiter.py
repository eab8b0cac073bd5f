"""Counts the HTTP requests that are using the engine, and makes the rest wait their turn."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator

from antiphon_gateway.engines.pool import Need
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_gateway.web.auth import credentials_of
from antiphon_gateway.web.endpoint import BufferedRequest
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError


class RequestLimiter:
    def __init__(self, services: Services) -> None:
        self._pool, self._drain, self._quota = services.engines, services.drain, services.quota
        self._seats, self._seat_count = asyncio.Semaphore(0), 0
        self._admitted = Counter[int]()  # by owner
        self.requests = 0

    @property
    def queued(self) -> int:
        return max(0, self._admitted.total() - self._seat_count)

    def engine(self, need: Need) -> link.EngineInfo:
        return self._pool.require(need)

    def count(self, request: BufferedRequest) -> None:
        """For a request that is bounded in another way."""
        request.exits.enter_context(self._counted())

    async def admit(self, request: BufferedRequest) -> None:
        self._drain.refuse_new_work()
        self.count(request)
        await request.exits.enter_async_context(self._seated(credentials_of(request).owner))

    def jobs(self, request: BufferedRequest, need: Need) -> EngineJobs:
        jobs = EngineJobs(self._pool, need, credentials_of(request).cache_salt)
        return request.exits.enter_context(contextlib.closing(jobs))

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    @contextlib.asynccontextmanager
    async def _seated(self, owner: int) -> AsyncIterator[None]:
        while self._seat_count < self._quota.most_requests(self._pool):  # engines may have joined
            self._seat_count += 1
            self._seats.release()
        self._quota.check_key(self._admitted[owner], "requests")
        if self._admitted.total() >= self._seat_count + limits.WAITING_REQUESTS:
            busy = (
                f"{self._seat_count} requests (--max-sessions), and {limits.WAITING_REQUESTS} wait"
            )
            raise RequestError(ErrorCode.SERVER_FULL, f"The server is answering {busy}.")
        self._admitted[owner] += 1
        try:
            async with self._seats:
                yield
        finally:
            self._admitted[owner] -= 1

"""Counts the HTTP requests that are using the engine, and makes the rest wait their turn."""

import asyncio
import contextlib

from antiphon_gateway.engines.pool import Need
from antiphon_gateway.runtime.admission import Admission
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_gateway.web.auth import Credentials, credentials_of
from antiphon_gateway.web.endpoint import BufferedRequest
from antiphon_protocol import limits, link


class RequestLimiter:
    def __init__(self, services: Services) -> None:
        self._services, self._pool = services, services.engines
        self._slots, self._slot_count = asyncio.Semaphore(0), 0
        self._admitted: list[Credentials] = []  # of each request that has a slot or waits for one
        self._admission = Admission(services.quota, "requests", self._admitted)
        self.requests: set[BufferedRequest] = set()

    @property
    def queued(self) -> int:
        return max(0, len(self._admitted) - self._slot_count)

    def engine(self, need: Need) -> link.EngineInfo:
        return self._pool.require(need)

    def count(self, request: BufferedRequest) -> None:
        """Counts a request until it ends. One that is bounded in another way needs no more."""
        if request not in self.requests:
            self._services.metrics.key_requests.labels(credentials_of(request).key_name).inc()
        self.requests.add(request)
        request.exits.callback(self.requests.discard, request)

    async def admit(self, request: BufferedRequest) -> None:
        """Waits for a slot, which the request holds until it ends."""
        self._services.shutdown.refuse_new_work()
        self.count(request)
        while self._slot_count < self._services.quota.most_requests(self._pool):  # engines may join
            self._slot_count += 1
            self._slots.release()
        slots, waiting = self._slot_count, limits.WAITING_REQUESTS
        full = f"The server is answering {slots} requests (--max-sessions), and {waiting} wait."
        credentials = credentials_of(request)
        self._admission.check(credentials.owner, slots + waiting - len(self._admitted), full)
        self._admitted.append(credentials)
        request.exits.callback(self._admitted.remove, credentials)
        await request.exits.enter_async_context(self._slots)

    def jobs(self, request: BufferedRequest, need: Need) -> EngineJobs:
        jobs = EngineJobs(self._pool, need, credentials_of(request).cache_salt)
        return request.exits.enter_context(contextlib.closing(jobs))

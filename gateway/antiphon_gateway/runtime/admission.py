"""How much of the server all clients, and those of one key, may have."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from antiphon_gateway.engines.pool import EnginePool
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Quota:
    """Calls, tick sessions and HTTP requests are each counted apart."""

    in_all: int | None = None
    for_a_key: int | None = None
    idle_seconds: float = limits.IDLE_SECONDS

    def most_requests(self, pool: EnginePool) -> int:
        return self.in_all or max(limits.CALLS, pool.capacity)

    def is_used_up(self, held: int) -> bool:
        return self.for_a_key is not None and held >= self.for_a_key

    def check_key(self, held: int, what: str) -> None:
        if self.is_used_up(held):
            message = f"This API key already has {held} {what}, its --max-sessions-per-key."
            raise RequestError(ErrorCode.RATE_LIMITED, message)


def has_room(held: Counter[int], owner: int, limit: int, more: int = 0) -> bool:
    """In something that all keys draw on. A key that holds little is not shut out by another."""
    return held.total() + more <= limit or held[owner] + more <= limit // limits.KEY_SHARE


class GracefulShutdown:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.has_begun = False  # set by a signal's handler
        self.work_left: Callable[[], int] = lambda: 0

    def refuse_new_work(self) -> None:
        if self.has_begun:
            raise RequestError(ErrorCode.SERVER_FULL, "This gateway is shutting down.")

    async def run(self) -> None:
        """Returns when the gateway should stop."""
        await self._until(lambda: self.has_begun)
        if left := self.work_left():
            _log.warning("Waiting up to %g s for %d call(s) and request(s)", self._timeout, left)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self._until(lambda: not self.work_left())

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

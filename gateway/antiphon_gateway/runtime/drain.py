"""A gateway's last minutes: it takes no new work, and keeps what it has."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class Drain:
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

"""Decides what work is let in: by the server's limits, by each API key's, and during shutdown."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from antiphon_gateway.engines.pool import EnginePool
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Quota:
    """A quota holds the operator's limits. Calls, tick sessions and requests are counted apart."""

    in_all: int | None = None
    for_a_key: int | None = None
    idle_seconds: float = limits.IDLE_SECONDS

    def most_requests(self, pool: EnginePool) -> int:
        return self.in_all or max(limits.CALLS, pool.capacity)


class _Owned(Protocol):
    @property
    def owner(self) -> int: ...


_Work = TypeVar("_Work", bound=_Owned)


@dataclass(frozen=True)
class Admission(Generic[_Work]):
    """An admission counts one kind of work against the quota, and picks what gives way."""

    quota: Quota
    what: str  # the plural by which a refusal names the work
    held: Collection[_Work]  # a live view of all that has been admitted
    # It picks those that would give way, in the order in which they would.
    spare: Callable[[Collection[_Work]], list[_Work]] = lambda _: []

    def check_key(self, owner: int) -> list[_Work]:
        """Returns a key's spare work if the key is at its limit, and raises if it has none."""
        if self.quota.for_a_key is None:
            return []
        owned = [each for each in self.held if each.owner == owner]
        if len(owned) < self.quota.for_a_key:
            return []
        if spare := self.spare(owned):
            return spare
        message = f"This API key already has {len(owned)} {self.what}, its --max-sessions-per-key."
        raise RequestError(ErrorCode.RATE_LIMITED, message)

    def check(
        self, owner: int, room: int, full: str, makes_room: Callable[[_Work], bool] = lambda _: True
    ) -> _Work | None:
        """Returns what must give way to a newcomer, if anything must, or raises its refusal."""
        own = self.check_key(owner)  # a key at its limit takes no other key's place
        if room > 0 and not own:
            return None
        if leaving := next(filter(makes_room, own or self.spare(self.held)), None):
            return leaving
        raise RequestError(ErrorCode.SERVER_FULL, full)


def has_room(held: Counter[int], owner: int, limit: int, more: int = 0) -> bool:
    """Returns whether a shared budget has room. A key that holds little is never shut out."""
    return held.total() + more <= limit or held[owner] + more <= limit // limits.KEY_SHARE


class GracefulShutdown:
    """A shutdown that has begun refuses new work, and gives the rest some time to end."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.has_begun = False  # set by a signal's handler

    def refuse_new_work(self) -> None:
        if self.has_begun:
            raise RequestError(ErrorCode.SERVER_FULL, "This gateway is shutting down.")

    async def run(self, work_left: Callable[[], int]) -> None:
        """Returns when the gateway should stop."""
        await self._until(lambda: self.has_begun)
        if left := work_left():
            _log.warning("Waiting up to %g s for %d call(s) and request(s)", self._timeout, left)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self._until(lambda: not work_left())

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
